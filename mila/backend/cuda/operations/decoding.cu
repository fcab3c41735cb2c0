// One query's attention to a cache, and the cutoff of the likeliest tokens.
#include "heads.cuh"

constexpr int BLOCK = 256;

// A softmax so far: its highest score, to base 2, the sum of its weights, and one feature of the weighted values.
struct alignas(16) Partial {
    float highest = LOWEST, sum = 0, value = 0;

    float result() const { return sum == 0 ? 0 : value / sum; }
};

// Joins `part(i)` for each i up to `count`, so many at a time that their loads and exponentials overlap.
template <class Read> Partial joined(int count, Read part) {
    constexpr int AHEAD = 16;
    Partial whole;
    for (int first = 0; first < count; first += AHEAD) {
        Partial parts[AHEAD + 1];
        UNROLLED for (int i = 0; i < AHEAD; i++)
            if (first + i < count) parts[i] = part(first + i);
        parts[AHEAD] = whole, whole = {};
        UNROLLED for (const Partial& each : parts) whole.highest = fmaxf(whole.highest, each.highest);
        UNROLLED for (const Partial& each : parts) {
            float weight = quick_exp2(each.highest - whole.highest);
            whole.sum += weight * each.sum, whole.value += weight * each.value;
        }
    }
    return whole;
}

// blockIdx is (up to HEADS heads that share their keys, part of those keys). The grid is fixed, and a part's length
// follows the number of keys, so short rows leave most blocks idle. The block that ends last joins the parts.
// LANES threads share a key, each with EACH packs of N features. parts: (gridDim.x, gridDim.y, HEADS, depth).
template <class T, int N, int LANES, int EACH, int HEADS, class M, bool CAPS>
__global__ void __launch_bounds__(BLOCK, 2)
    attend_in_parts(T* out, Partial* parts, u32* counters, Heads<const T> in, const __grid_constant__ Problem p) {
    constexpr int TEAMS = BLOCK / LANES, AHEAD = 4, BATCH = TEAMS * AHEAD, WIDTH = LANES * N * EACH;
    int lane = threadIdx.x % LANES, team = threadIdx.x / LANES, depth = p.depth, sharers = p.sharers;
    int blocks = (sharers + HEADS - 1) / HEADS, skipped = blockIdx.x % blocks * HEADS,
        heads = min(HEADS, sharers - skipped);
    Head head{p, blockIdx.x / blocks * sharers + skipped};
    Packed<T, N> q[HEADS][EACH] = {};
    UNROLLED for (int h = 0; h < HEADS; h++)
        UNROLLED for (int e = 0; e < EACH; e++)
            if (int col = (e * LANES + lane) * N; h < heads && col < depth)
                q[h][e] = Packed<T, N>::at(head.queries(in.q).data + h * depth + col);
    head.enter_cache();
    int oldest = head.oldest(0), batches = (head.written - oldest + BATCH - 1) / BATCH;
    int share = (batches + gridDim.y - 1) / gridDim.y, used = (batches + share - 1) / share;
    if (blockIdx.y >= used) return;

    const T *keys = head.keys(in.k).data, *values = head.values(in.v).data;
    float highest[HEADS], sums[HEADS] = {}, mixed[HEADS][EACH][N] = {};
    UNROLLED for (int h = 0; h < HEADS; h++) highest[h] = LOWEST;
    for (int batch = blockIdx.y * share; batch < min(batches, (blockIdx.y + 1) * share); batch++) {
        int first = oldest + batch * BATCH + team;
        Packed<T, N> k[AHEAD][EACH] = {}, v[AHEAD][EACH] = {};
        UNROLLED for (int a = 0; a < AHEAD; a++)
            UNROLLED for (int e = 0; e < EACH; e++)
                if (int slot = first + a * TEAMS, col = (e * LANES + lane) * N; slot < head.written && col < depth)
                    k[a][e] = Packed<T, N>::at(keys + slot * p.key_stride + col),
                    v[a][e] = Packed<T, N>::at(values + slot * p.value_stride + col);
        UNROLLED for (int h = 0; h < HEADS; h++) {
            float scores[AHEAD] = {}, before = highest[h];
            UNROLLED for (int a = 0; a < AHEAD; a++) {
                UNROLLED for (int e = 0; e < EACH; e++)
                    UNROLLED for (int i = 0; i < N; i++) scores[a] += q[h][e][i] * k[a][e][i];
                scores[a] = head.score<CAPS>(across<LANES>(scores[a]));
                int slot = first + a * TEAMS;
                scores[a] = slot < head.written && h < heads ? head.with_mask<M>(scores[a], 0, slot, h) : -INFINITY;
                highest[h] = fmaxf(highest[h], scores[a]);
            }
            float fading = quick_exp2(before - highest[h]);
            sums[h] *= fading;
            UNROLLED for (int a = 0; a < AHEAD; a++) {
                scores[a] = quick_exp2(scores[a] - highest[h]);
                sums[h] += scores[a];
            }
            UNROLLED for (int e = 0; e < EACH; e++)
                UNROLLED for (int i = 0; i < N; i++) {
                    mixed[h][e][i] *= fading;
                    UNROLLED for (int a = 0; a < AHEAD; a++) mixed[h][e][i] += scores[a] * v[a][e][i];
                }
        }
    }

    __shared__ float2 softmaxes[TEAMS][HEADS];
    __shared__ __align__(16) float features[TEAMS][HEADS][WIDTH];
    UNROLLED for (int h = 0; h < HEADS; h++) {
        if (lane == 0) softmaxes[team][h] = {highest[h], sums[h]};
        UNROLLED for (int e = 0; e < EACH; e++)
            UNROLLED for (int i = 0; i < N; i++) features[team][h][(e * LANES + lane) * N + i] = mixed[h][e][i];
    }
    __syncthreads();
    out = head.results(out).data, parts += i64(blockIdx.x) * gridDim.y * HEADS * depth;
    for (int at = threadIdx.x; at < heads * depth; at += BLOCK) {
        int h = at / depth;
        Partial whole = joined(TEAMS, [&](int i) {
            return Partial{softmaxes[i][h].x, softmaxes[i][h].y, features[i][h][at - h * depth]};
        });
        if (used == 1) out[at] = whole.result();
        else parts[blockIdx.y * HEADS * depth + at] = whole;
    }
    if (used == 1 || !is_last_block(counters + blockIdx.x, used)) return;
    for (int at = threadIdx.x; at < heads * depth; at += BLOCK)
        out[at] = joined(used, [&](int i) {
            float4 part = __ldcg(reinterpret_cast<float4*>(parts + i * HEADS * depth + at));
            return Partial{part.x, part.y, part.z};
        }).result();
}

constexpr int CUTTERS = 1024;

// A block has a row. Floats that are not negative have the order of their bits, which it gets and gives.
template <class = void>
__global__ void __launch_bounds__(CUTTERS)
    cut_off(u32* out, const u32* distances, const u32* weights, const int* goal, i64 length) {
    constexpr int DIGIT = 10, AHEAD = 8;
    __shared__ u32 sums[2 * CUTTERS], of_warps[CUTTERS / WARP], found, missing;
    if (threadIdx.x == 0) found = 0, missing = max(*goal, 1);
    i64 row = blockIdx.x * length;
    for (int shift = 2 * DIGIT; shift >= 0; shift -= DIGIT) {
        sums[threadIdx.x] = sums[CUTTERS + threadIdx.x] = 0;
        __syncthreads();
        u32 prefix = found, wanted = missing, known = shift < 2 * DIGIT ? ~0u << (shift + DIGIT) : 0;
        for (int first = threadIdx.x; first < length; first += AHEAD * CUTTERS) {
            u32 bits[AHEAD], weight[AHEAD] = {};
            UNROLLED for (int a = 0; a < AHEAD; a++)
                if (int i = first + a * CUTTERS; i < length)
                    bits[a] = distances[row + i], weight[a] = weights ? weights[row + i] : 1;
            UNROLLED for (int a = 0; a < AHEAD; a++)
                if (weight[a] && !((bits[a] ^ prefix) & known))
                    atomicAdd(sums + ((bits[a] & ~known) >> shift) % (2 * CUTTERS), weight[a]);
        }
        __syncthreads();
        u32 even = sums[2 * threadIdx.x], own = even + sums[2 * threadIdx.x + 1], reached = own;
        UNROLLED for (int distance = 1; distance < WARP; distance *= 2)
            if (u32 earlier = __shfl_up_sync(ALL_LANES, reached, distance); threadIdx.x % WARP >= distance)
                reached += earlier;
        if (threadIdx.x % WARP == WARP - 1) of_warps[threadIdx.x / WARP] = reached;
        __syncthreads();
        reached += across<WARP>(threadIdx.x % WARP < threadIdx.x / WARP ? of_warps[threadIdx.x % WARP] : 0);
        if (u32 before = reached - own; before < wanted && (reached >= wanted || threadIdx.x == CUTTERS - 1)) {
            bool is_odd = before + even < wanted;
            found = prefix | ((2 * threadIdx.x + is_odd) << shift);
            missing = wanted - before - is_odd * even;
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) out[blockIdx.x] = min(found, __float_as_uint(INFINITY));
}

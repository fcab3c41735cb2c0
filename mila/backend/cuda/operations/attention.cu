// Tiled attention, for every dtype, mask, dropout rate and head size, with nothing of size (T, S) in memory.
//
// A block of four warps owns TILE rows (queries, or keys for their gradients), and the other side streams past in
// tiles. Tiles hold floats in shared memory, CHUNK features at a time; a wider head takes several passes. Products
// run on tensor cores in TF32, which holds 16-bit inputs exactly, or with TENSOR_CORES off as plain float32.
// Every gradient has one owner, so there are no atomics.
#include "heads.cuh"

// spans: (batch, steps), zeroed. For each segment, how far it reaches from the row's end and from its start.
template <class Id> __global__ void find_spans(int2* spans, const Id* segments, i64 steps, i64 count) {
    if (i64 i = thread_number(); i < count) {
        int step = i % steps;
        int2& span = spans[i - step + slot_of(segments[i], steps)];
        atomicMax(&span.x, int(steps) - step), atomicMax(&span.y, step + 1);
    }
}

// Of 8 columns of its warp's 16 rows, a thread holds those at (row(), col()), (.., +1), (+8, ..) and (+8, +1).
template <int COLS> using Fragments = float[COLS / 8][4];
inline int row_in_tile() { return threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4; }
inline int col_in_group() { return threadIdx.x % 4 * 2; }
#define EACH_ELEMENT(COLS) \
    UNROLLED for (int n = 0; n < COLS / 8; n++) \
        UNROLLED for (int e = 0; e < 4; e++)

template <class T, int N, int CHUNK, bool TENSOR_CORES> struct Tiles {
    static constexpr int STRIDE = CHUNK + 4, FLOATS = TILE * STRIDE;  // The padding spreads fragments over the banks.

    static float rounded(float x) {
        if constexpr (TENSOR_CORES) asm("{ .reg .b32 t; cvt.rna.tf32.f32 t, %0; mov.b32 %0, t; }" : "+f"(x));
        return x;
    }

    static void mma(float (&c)[4], const float (&a)[4], float b0, float b1) {
        auto bits = [](float x) { return __float_as_uint(x); };
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(bits(a[0])), "r"(bits(a[1])), "r"(bits(a[2])), "r"(bits(a[3])), "r"(bits(b0)), "r"(bits(b1)));
    }

    // What lies outside the matrix becomes 0.
    static void fill(float* tile, const Matrix<const T>& x, int top, int chunk) {
        constexpr int ROWS = THREADS * N / CHUNK, BATCH = TILE / ROWS < 8 ? TILE / ROWS : 8;
        int col = threadIdx.x * N % CHUNK;
        for (int first = threadIdx.x * N / CHUNK; first < TILE; first += BATCH * ROWS) {
            Pack<T, N> stored[BATCH] = {};
            UNROLLED for (int b = 0; b < BATCH; b++)
                if (top + first + b * ROWS < x.rows && chunk * CHUNK + col < x.cols)
                    stored[b] = load<N>(x.data + (top + first + b * ROWS) * x.stride + chunk * CHUNK + col);
            UNROLLED for (int b = 0; b < BATCH; b++) {
                Pack<float, N> values = convert<float>(stored[b]);
                if (sizeof(T) == 4)
                    UNROLLED for (int i = 0; i < N; i++) values[i] = rounded(values[i]);
                store(tile + (first + b * ROWS) * STRIDE + col, values);
            }
        }
    }

    static void write(const Matrix<T>& x, int top, int chunk, const Fragments<CHUNK>& values) {
        constexpr int PAIR = N > 1 ? 2 : 1;
        EACH_ELEMENT(CHUNK) {
            int row = top + row_in_tile() + e / 2 * 8, col = chunk * CHUNK + n * 8 + col_in_group() + e % 2;
            Pack<float, PAIR> pair;
            pair[PAIR - 1] = values[n][e | (PAIR - 1)], pair[0] = values[n][e];
            if (e % PAIR == 0 && row < x.rows && col < x.cols) store(x.data + row * x.stride + col, pair);
        }
    }

    // scores += own · otherᵀ
    static void add_scores(Fragments<TILE>& scores, const float* own, const float* other) {
        own += row_in_tile() * STRIDE;
        if constexpr (TENSOR_CORES) {
            own += threadIdx.x % 4, other += threadIdx.x % WARP / 4 * STRIDE + threadIdx.x % 4;
            UNROLLED for (int k = 0; k < CHUNK; k += 8) {
                float a[4] = {own[k], own[8 * STRIDE + k], own[k + 4], own[8 * STRIDE + k + 4]};
                UNROLLED for (int n = 0; n < TILE / 8; n++)
                    mma(scores[n], a, other[n * 8 * STRIDE + k], other[n * 8 * STRIDE + k + 4]);
            }
        } else {
            ROLLED for (int k = 0; k < CHUNK; k++)
                EACH_ELEMENT(TILE)
                    scores[n][e] += own[e / 2 * 8 * STRIDE + k] * other[(n * 8 + col_in_group() + e % 2) * STRIDE + k];
        }
    }

    // sums += weights · other. The weights stay in their registers: reading the rows of `other` in the order
    // 0 2 4 6 1 3 5 7 turns a result's layout into an operand's.
    static void add_weighted(Fragments<CHUNK>& sums, const Fragments<TILE>& weights, const float* other) {
        UNROLLED for (int k = 0; k < TILE / 8; k++) {
            const float (&w)[4] = weights[k];
            if constexpr (TENSOR_CORES) {
                float a[4] = {rounded(w[0]), rounded(w[2]), rounded(w[1]), rounded(w[3])};
                const float* b = other + (k * 8 + col_in_group()) * STRIDE + threadIdx.x % WARP / 4;
                UNROLLED for (int n = 0; n < CHUNK / 8; n++) mma(sums[n], a, b[n * 8], b[STRIDE + n * 8]);
            } else {
                ROLLED for (int j = 0; j < 8; j++) {
                    float a[2] = {__shfl_sync(ALL_LANES, j % 2 ? w[1] : w[0], j / 2, 4),
                                  __shfl_sync(ALL_LANES, j % 2 ? w[3] : w[2], j / 2, 4)};
                    EACH_ELEMENT(CHUNK)
                        sums[n][e] += a[e / 2] * other[(k * 8 + j) * STRIDE + n * 8 + col_in_group() + e % 2];
                }
            }
        }
    }
};

// blockIdx is (head, tile of queries with the longest first, chunk of the result). log_sums are to base 2.
template <class T, int N, int CHUNK, bool TENSOR_CORES, class M, bool CAPS, bool DROPS, bool SEGMENTED, bool CACHED>
__global__ void __launch_bounds__(THREADS)
    attend(T* out, float* log_sums, Heads<const T> in, const __grid_constant__ Problem p) {
    using Tile = Tiles<T, N, CHUNK, TENSOR_CORES>;
    extern __shared__ __align__(16) float shared[];
    float *queries = shared, *keys = shared + Tile::FLOATS, *values = shared + 2 * Tile::FLOATS;
    Head head{p, blockIdx.x};
    if (CACHED) head.enter_cache();
    int top = (gridDim.y - 1 - blockIdx.y) * TILE, own = top + row_in_tile(), chunks = (p.depth + CHUNK - 1) / CHUNK;
    Fragments<CHUNK> result = {};
    float highest[2] = {LOWEST, LOWEST}, sum[2] = {};
    auto [first, stop] = head.span<SEGMENTED>(top, head.written);
    if (CACHED) first = head.oldest(top) / TILE * TILE;
    if (p.causal) stop = min(stop, head.start + top + TILE);
    for (int left = first; left < stop; left += TILE) {
        Fragments<TILE> scores = {};
        for (int chunk = 0; chunk < chunks; chunk++) {
            __syncthreads();
            if (chunks > 1 || left == first) Tile::fill(queries, head.queries(in.q), top, chunk);
            Tile::fill(keys, head.keys(in.k), left, chunk);
            if (chunk == 0) Tile::fill(values, head.values(in.v), left, blockIdx.z);
            __syncthreads();
            Tile::add_scores(scores, queries, keys);
        }
        EACH_ELEMENT(TILE) scores[n][e] = head.score<CAPS>(scores[n][e]);
        if (!head.sees_all<SEGMENTED>(top, left))
            EACH_ELEMENT(TILE)
                scores[n][e] =
                    head.seen<M, SEGMENTED>(scores[n][e], own + e / 2 * 8, left + n * 8 + col_in_group() + e % 2);
        float fading[2] = {highest[0], highest[1]};
        EACH_ELEMENT(TILE) highest[e / 2] = fmaxf(highest[e / 2], scores[n][e]);
        UNROLLED for (int r = 0; r < 2; r++) {
            highest[r] = across<4>(highest[r], Higher{});
            fading[r] = quick_exp2(fading[r] - highest[r]);
            sum[r] *= fading[r];
        }
        EACH_ELEMENT(CHUNK) result[n][e] *= fading[e / 2];
        EACH_ELEMENT(TILE) {
            scores[n][e] = quick_exp2(scores[n][e] - highest[e / 2]);
            sum[e / 2] += scores[n][e];
            if (DROPS && !head.keeps(own + e / 2 * 8, left + n * 8 + col_in_group() + e % 2)) scores[n][e] = 0;
        }
        Tile::add_weighted(result, scores, values);
    }
    UNROLLED for (int r = 0; r < 2; r++) {
        sum[r] = across<4>(sum[r]);
        if (log_sums && blockIdx.z == 0 && threadIdx.x % 4 == 0 && own + r * 8 < p.queries)
            log_sums[blockIdx.x * p.queries + own + r * 8] = sum[r] == 0 ? INFINITY : highest[r] + log2f(sum[r]);
        sum[r] = sum[r] == 0 ? 0 : 1 / (sum[r] * (1 - p.dropout));
    }
    EACH_ELEMENT(CHUNK) result[n][e] *= sum[e / 2];
    Tile::write(head.results(out), top, blockIdx.z, result);
}

// means: (batch, heads, queries), each query's dout · out, which is the weighted mean of its weights' gradients.
template <class T, int N>
__global__ void mean_gradients(float* means, const T* dout, const T* out, i64 heads, i64 queries, i64 depth,
                               i64 threads) {
    constexpr int GROUP = 8;
    i64 row = min(thread_number(), threads - 1) / GROUP;
    float sum = 0;
    for (int col = threadIdx.x % GROUP * N; col < depth; col += GROUP * N) {
        Pack<float, N> a = load_floats<N>(dout + row * depth + col), b = load_floats<N>(out + row * depth + col);
        UNROLLED for (int i = 0; i < N; i++) sum += a[i] * b[i];
    }
    sum = across<GROUP>(sum);
    if (thread_number() == row * GROUP)
        means[(row / heads / queries * heads + row % heads) * queries + row / heads % queries] = sum;
}

// Adds one head's part to the gradients of a tile of queries, or with OWNS_KEYS to those of a tile of keys and values,
// for which the scores are transposed. The owner of the queries also writes their rows of `dmask`, if that is given.
template <class Tile, int CHUNK, class M, bool CAPS, bool DROPS, bool SEGMENTED, bool OWNS_KEYS, class T>
void pull_back(Fragments<CHUNK>& dmine, Fragments<CHUNK>& dvalues, T* dmask, const T* dout, const float* log_sums,
               const float* means, Heads<const T> in, const Head& head, int top) {
    extern __shared__ __align__(16) float shared[];
    float *mine = shared, *my_values = shared + Tile::FLOATS, *theirs = shared + 2 * Tile::FLOATS,
          *their_values = shared + 3 * Tile::FLOATS;
    float2* statistics = reinterpret_cast<float2*>(shared + 4 * Tile::FLOATS);
    const Problem& p = head.p;
    Matrix<const T> sides[2][2] = {{head.queries(in.q), head.results(dout)}, {head.keys(in.k), head.values(in.v)}};
    auto [first, stop] = head.span<SEGMENTED>(top, OWNS_KEYS ? p.queries : p.keys);
    if (p.causal && OWNS_KEYS) first = top;
    if (p.causal && !OWNS_KEYS) stop = min(stop, top + TILE);
    int chunks = gridDim.z;
    float kept_scale = 1 / (1 - p.dropout);
    for (int left = first; left < stop; left += TILE) {
        int query_top = OWNS_KEYS ? left : top, key_top = OWNS_KEYS ? top : left;
        Fragments<TILE> weights = {}, dscores = {}, slopes;
        // The block's own chunk comes last, and so is still there for the products below.
        for (int pass = 1; pass <= chunks; pass++) {
            int chunk = (blockIdx.z + pass) % chunks;
            __syncthreads();
            if (chunks > 1 || left == first) {
                Tile::fill(mine, sides[OWNS_KEYS][0], top, chunk);
                Tile::fill(my_values, sides[OWNS_KEYS][1], top, chunk);
            }
            Tile::fill(theirs, sides[!OWNS_KEYS][0], left, chunk);
            Tile::fill(their_values, sides[!OWNS_KEYS][1], left, chunk);
            if (i64 at = head.number * p.queries + min(i64(query_top + threadIdx.x), p.queries - 1); threadIdx.x < TILE)
                statistics[threadIdx.x] = {log_sums[at], means[at]};
            __syncthreads();
            Tile::add_scores(weights, mine, theirs);
            Tile::add_scores(dscores, my_values, their_values);
        }
        auto query_of = [](int n, int e) {
            return OWNS_KEYS ? n * 8 + col_in_group() + e % 2 : row_in_tile() + e / 2 * 8;
        };
        auto key_of = [](int n, int e) {
            return OWNS_KEYS ? row_in_tile() + e / 2 * 8 : n * 8 + col_in_group() + e % 2;
        };
        EACH_ELEMENT(TILE) {
            weights[n][e] = head.score<CAPS>(weights[n][e]);
            float bent = CAPS ? weights[n][e] * (1 / (p.cap * LOG2_E)) : 0;
            slopes[n][e] = p.scale * (1 - bent * bent);
        }
        if (!head.sees_all<SEGMENTED>(query_top, key_top))
            EACH_ELEMENT(TILE)
                weights[n][e] =
                    head.seen<M, SEGMENTED>(weights[n][e], query_top + query_of(n, e), key_top + key_of(n, e));
        EACH_ELEMENT(TILE) {
            auto [log_sum, mean] = statistics[query_of(n, e)];
            float weight = quick_exp2(weights[n][e] - log_sum);
            float kept = !DROPS ? 1 : head.keeps(query_top + query_of(n, e), key_top + key_of(n, e)) ? kept_scale : 0;
            dscores[n][e] = weight * (dscores[n][e] * kept - mean);
            weights[n][e] = weight * kept;
        }
        if (!OWNS_KEYS && sizeof(M) > 1 && dmask && blockIdx.z == 0)
            EACH_ELEMENT(TILE)
                if (int query = top + query_of(n, e), other = left + key_of(n, e); query < p.queries && other < p.keys)
                    dmask[(head.number * p.queries + query) * p.keys + other] = T(dscores[n][e]);
        EACH_ELEMENT(TILE) dscores[n][e] *= slopes[n][e];
        Tile::add_weighted(dmine, dscores, theirs);
        if constexpr (OWNS_KEYS) Tile::add_weighted(dvalues, weights, their_values);
    }
}

// blockIdx.x is the head. blockIdx.y counts the tiles of keys, and then those of queries from the last.
// The first head of a group owns its keys, and sums over the group in order. Only GROUPED pays registers for that loop.
template <class T, int N, int CHUNK, bool TENSOR_CORES, class M, bool CAPS, bool DROPS, bool SEGMENTED, bool GROUPED>
__global__ void __launch_bounds__(THREADS)
    attend_backward(Heads<T> gradients, T* dmask, const T* dout, const float* log_sums, const float* means,
                    Heads<const T> in, const __grid_constant__ Problem p) {
    using Tile = Tiles<T, N, CHUNK, TENSOR_CORES>;
    Head head{p, blockIdx.x};
    Fragments<CHUNK> dmine = {}, dvalues = {};
    if (int top = blockIdx.y * TILE; top >= p.keys) {
        top = (gridDim.y - 1 - blockIdx.y) * TILE;
        pull_back<Tile, CHUNK, M, CAPS, DROPS, SEGMENTED, false>(dmine, dvalues, dmask, dout, log_sums, means, in, head,
                                                                 top);
        if (gradients.q) Tile::write(head.queries(gradients.q), top, blockIdx.z, dmine);
    } else if (u32 sharers = GROUPED ? p.sharers : 1; blockIdx.x % sharers == 0) {
        for (u32 member = 0; member < sharers; member++)
            pull_back<Tile, CHUNK, M, CAPS, DROPS, SEGMENTED, true>(dmine, dvalues, dmask, dout, log_sums, means, in,
                                                                    Head{p, blockIdx.x + member}, top);
        if (gradients.k) Tile::write(head.keys(gradients.k), top, blockIdx.z, dmine);
        if (gradients.v) Tile::write(head.values(gradients.v), top, blockIdx.z, dvalues);
    }
}

// Sparse cross-entropy. A group of THREADS takes one row.
#include "float8.cuh"

// Of a row's `width` columns, the first `classes.limit` count.
struct Labels {
    const int* targets;
    i64 width;
    Range classes;
    i64 ignored;
    // The row's target, or -1 if it has no loss.
    int of(i64 row) const { return targets[row] != ignored && classes.check(targets[row]) ? targets[row] : -1; }
};

inline float quick_exp(float x) { return quick_exp2(x * LOG2_E); }

template <int N, class T> Pack<float, N> as_logits(const Pack<T, N>& stored, int col, int classes) {
    Pack<float, N> x = convert<float>(stored);
    if (col + N > classes)
        UNROLLED for (int i = 0; i < N; i++) x[i] = col + i < classes ? x[i] : -INFINITY;
    return x;
}

// The highest logit and the logarithm of the sum of weights, in one pass: a sum is rescaled when its maximum rises.
template <int N, int THREADS, class T> float2 normalizer(const T* logits, int classes) {
    constexpr int AHEAD = 4;
    float highest = LOWEST, sum = 0;
    for (int start = threadIdx.x % THREADS * N; start < classes; start += AHEAD * THREADS * N) {
        Pack<T, N> stored[AHEAD];
        UNROLLED for (int p = 0, col = start; p < AHEAD; p++, col += THREADS * N)
            if (col < classes) stored[p] = load<N>(logits + col);
        UNROLLED for (int p = 0, col = start; p < AHEAD; p++, col += THREADS * N) {
            if (col >= classes) break;
            Pack<float, N> x = as_logits(stored[p], col, classes);
            float earlier = highest;
            UNROLLED for (int i = 0; i < N; i++) highest = fmaxf(highest, x[i]);
            sum *= quick_exp(earlier - highest);
            UNROLLED for (int i = 0; i < N; i++) sum += quick_exp(x[i] - highest);
        }
    }
    float overall = across<THREADS>(highest, Higher{});
    return {overall, logf(across<THREADS>(sum * quick_exp(highest - overall)))};
}

// Walks the row backwards, so that after `normalizer` it starts with what is surest to be in the cache.
template <int N, int THREADS, class Out, class T>
void write_gradient(Out* dlogits, const T* logits, const Labels& labels, int target, float2 norm, float dloss) {
    constexpr int AHEAD = 4;
    float scale = target < 0 ? 0 : dloss * __expf(-norm.y);
    for (int start = labels.width - (threadIdx.x % THREADS + 1) * N; start >= 0; start -= AHEAD * THREADS * N) {
        Pack<T, N> stored[AHEAD];
        UNROLLED for (int p = 0, col = start; p < AHEAD; p++, col -= THREADS * N)
            if (col >= 0) stored[p] = load<N>(logits + col);
        UNROLLED for (int p = 0, col = start; p < AHEAD; p++, col -= THREADS * N) {
            if (col < 0) break;
            Pack<float, N> g = as_logits(stored[p], col, labels.classes.limit);
            UNROLLED for (int i = 0; i < N; i++) g[i] = quick_exp(g[i] - norm.x) * scale;
            if (u32(target - col) < N)
                UNROLLED for (int i = 0; i < N; i++) g[i] -= col + i == target ? dloss : 0;
            store(dlogits + col, target < 0 ? Pack<float, N>{} : g);
        }
    }
}

// Of one row. Its target is -1 if it has no loss.
struct Judged { int target; float2 norm; float loss; };

template <int N, int THREADS, class T> Judged judge(const T* logits, const Labels& labels, i64 row) {
    int target = labels.of(row);
    float chosen = logits[max(target, 0)];
    float2 norm = normalizer<N, THREADS>(logits, labels.classes.limit);
    return {target, norm, target < 0 ? 0 : norm.y - (chosen - norm.x)};
}

// Given dlosses, it also writes the gradient, which may overwrite the logits.
template <class T, int N, int THREADS>
__global__ void __launch_bounds__(512, 2) from_logits(float* losses, float2* normalizers, T* dlogits,
                                                      const float* dlosses, const T* logits, Labels labels, i64 rows) {
    i64 row = thread_number() / THREADS;
    if (row >= rows) return;
    logits += row * labels.width;
    auto [target, norm, loss] = judge<N, THREADS>(logits, labels, row);
    if (threadIdx.x % THREADS == 0) {
        losses[row] = loss;
        if (normalizers) normalizers[row] = norm;
    }
    __syncwarp();
    if (dlogits) write_gradient<N, THREADS>(dlogits + row * labels.width, logits, labels, target, norm, dlosses[row]);
}

// The gradient is highest at the target, so its scale is known before any of it is computed.
template <class T, int N, int THREADS>
__global__ void __launch_bounds__(512, 2)
    from_logits_to_codes(e5m2* codes, float* scales, float* peaks, float* losses, const float* dlosses, const T* logits,
                         Labels labels, i64 rows) {
    i64 row = thread_number() / THREADS;
    if (row >= rows) return;
    logits += row * labels.width;
    auto [target, norm, loss] = judge<N, THREADS>(logits, labels, row);
    float missing = 0x1p-23f - expm1f(-loss);  // 1 - p, and what rounding may add to that.
    float peak = target < 0 ? 0 : fabsf(dlosses[row]) * missing, scale = scale_for(peak, 57344);
    if (threadIdx.x % THREADS == 0) losses[row] = loss, scales[row] = scale, peaks[row] = peak;
    write_gradient<N, THREADS>(codes + row * labels.width, logits, labels, target, norm, dlosses[row] / scale);
}

template <class T, int N, int THREADS>
__global__ void __launch_bounds__(512, 2)
    from_logits_backward(T* dlogits, const float* dlosses, const float2* normalizers, const T* logits, Labels labels,
                         i64 rows) {
    i64 row = thread_number() / THREADS, start = row * labels.width;
    if (row < rows)
        write_gradient<N, THREADS>(dlogits + start, logits + start, labels, labels.of(row), normalizers[row],
                                   dlosses[row]);
}

inline float clipped(float p) { return p < 1e-7f ? 1e-7f : p > 1 - 1e-7f ? 1 - 1e-7f : p; }

template <class T> float clipped_sum(const T* p, i64 width) {
    float sum = 0;
    for (int col = threadIdx.x % WARP; col < width; col += WARP) sum += clipped(p[col]);
    return across<WARP>(sum);
}

template <class T> __global__ void from_probabilities(float* losses, const T* p, Labels labels, i64 rows) {
    i64 row = thread_number() / WARP;
    if (row >= rows) return;
    p += row * labels.width;
    float sum = clipped_sum(p, labels.width);
    int target = labels.of(row);
    if (threadIdx.x % WARP == 0) losses[row] = target < 0 ? 0 : logf(sum / clipped(p[target]));
}

template <class T>
__global__ void from_probabilities_backward(T* dp, const float* dlosses, const T* p, Labels labels, i64 rows) {
    i64 row = thread_number() / WARP;
    if (row >= rows) return;
    p += row * labels.width;
    float shared = dlosses[row] / clipped_sum(p, labels.width);
    int target = labels.of(row);
    for (int col = threadIdx.x % WARP; col < labels.width; col += WARP) {
        float gradient = col == target ? shared - dlosses[row] / p[col] : shared;
        dp[row * labels.width + col] = target >= 0 && clipped(p[col]) == p[col] ? gradient : 0.0f;
    }
}

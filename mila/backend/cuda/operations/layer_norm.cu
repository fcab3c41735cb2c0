// A group of THREADS holds one row in registers, PACKS packs of N each, so memory is read once.
#include "columns.cuh"

#define EACH_PACK(p, col) \
    UNROLLED for (int p = 0, col = threadIdx.x % THREADS * N; p < PACKS; p++, col += THREADS * N) if (col < width)
#define EACH(i) UNROLLED for (int i = 0; i < N; i++)

// statistics: (rows,) of mean and 1/σ
template <class T, int N, int THREADS, int PACKS>
__global__ void __launch_bounds__(THREADS > WARP ? THREADS : 256)
normalize(T* out, float2* statistics, const T* x, const float* gamma, const float* beta, float epsilon, i64 width, i64 rows) {
    i64 row = thread_number() / THREADS;
    if (row >= rows) return;
    Pack<T, N> values[PACKS];
    float sum = 0, squares = 0;
    EACH_PACK(p, col) values[p] = load<N>(x + row * width + col);
    EACH_PACK(p, col) EACH(i) sum += values[p][i];
    float mean = across<THREADS>(sum) / width;
    EACH_PACK(p, col) EACH(i) squares += (values[p][i] - mean) * (values[p][i] - mean);
    float scale = rsqrtf(across<THREADS>(squares) / width + epsilon);
    EACH_PACK(p, col) {
        Pack<float, N> y = load_floats_or<N>(0, beta, col), gain = load_floats_or<N>(1, gamma, col);
        EACH(i) y[i] += (values[p][i] - mean) * scale * gain[i];
        store(out + row * width + col, y);
    }
    if (statistics && threadIdx.x % THREADS == 0) statistics[row] = {mean, scale};
}

// Two sums over a group of whole warps. Each group has a barrier of its own, so groups need not keep step.
template <int THREADS> float2 group_sums(float a, float b) {
    float2 sums = {across<WARP>(a), across<WARP>(b)};
    if constexpr (THREADS > WARP) {
        __shared__ float2 warps[WARP];
        int group = threadIdx.x / THREADS;
        auto wait = [=] { asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(THREADS) : "memory"); };
        wait();
        if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = sums;
        wait();
        sums = {};
        UNROLLED for (int warp = 0; warp < THREADS / WARP; warp++)
            sums.x += warps[group * (THREADS / WARP) + warp].x, sums.y += warps[group * (THREADS / WARP) + warp].y;
    }
    return sums;
}

// Each group takes many rows, and sums the parameters' gradients in registers. partial: (gridDim.x, 2, width)
template <class T, int N, int THREADS, int PACKS, int GROUPS>
__global__ void __launch_bounds__(GROUPS * THREADS, THREADS > 512 ? 1 : 2) normalize_backward(
    T* dx, const T* addend, float* partial, const T* dout, const T* x, const float2* statistics, const float* gamma, i64 width, i64 rows) {
    Pack<float, N> sums[2][PACKS] = {};
    for (i64 row = thread_number() / THREADS; row < rows; row += gridDim.x * GROUPS) {
        Pack<T, N> values[PACKS], dy[PACKS], earlier[PACKS] = {};
        EACH_PACK(p, col) {
            values[p] = load<N>(x + row * width + col), dy[p] = load<N>(dout + row * width + col);
            if (addend) earlier[p] = load<N>(addend + row * width + col);
        }
        auto [mean, scale] = statistics[row];
        float shift = 0, tilt = 0;
        EACH_PACK(p, col) {
            Pack<float, N> gain = load_floats_or<N>(1, gamma, col);
            EACH(i) {
                float g = dy[p][i], moment = g * ((values[p][i] - mean) * scale);
                sums[0][p][i] += moment, sums[1][p][i] += g;
                tilt += moment * gain[i], shift += g * gain[i];
            }
        }
        float2 totals = group_sums<THREADS>(shift, tilt);
        shift = totals.x / width, tilt = totals.y / width * scale;
        if (dx) EACH_PACK(p, col) {
            Pack<float, N> g = load_floats_or<N>(1, gamma, col);
            EACH(i) g[i] = (dy[p][i] * g[i] - shift - (values[p][i] - mean) * tilt) * scale + earlier[p][i];
            store(dx + row * width + col, g);
        }
    }
    UNROLLED for (int s = 0; s < 2; s++) {
        float* target = partial + (blockIdx.x * 2 + s) * width;
        if constexpr (GROUPS == 1) {
            EACH_PACK(p, col) store(target + col, sums[s][p]);
        } else {
            __shared__ __align__(16) float held[GROUPS][THREADS * PACKS * N];
            __syncthreads();
            EACH_PACK(p, col) store(held[threadIdx.x / THREADS] + col, sums[s][p]);
            __syncthreads();
            for (int col = threadIdx.x; col < width; col += blockDim.x) {
                float sum = 0;
                UNROLLED for (int group = 0; group < GROUPS; group++) sum += held[group][col];
                target[col] = sum;
            }
        }
    }
}

template <int N>
__global__ void __launch_bounds__(COLUMN_BLOCK) sum_partials(Gradient dgamma, Gradient dbeta, const float* partial, Columns shape) {
    i64 width = shape.cols / 2;
    sum_columns<N, 1>(
        shape, [=](i64 at) { return load<N>(partial + at); },
        [](const Pack<float, N>& values, i64, auto& sums) { EACH(i) sums[0][i] += values[i]; },
        [=](i64 col, auto& sums) {
            EACH(i) (col + i < width ? dgamma : dbeta).put((col + i) % width, Pack<float, 1>{sums[0][i]});
        });
}

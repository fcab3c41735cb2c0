// Sums down the columns of a matrix, in one launch and in a fixed order, for kernels that do other work on the way.
#include "common.cuh"

constexpr int COLUMN_BLOCK = 512;

// Threads lie across the columns along x, N each, and down the rows along y. partial: (gridDim.y, SUMS, cols).
struct Columns {
    i64 rows, cols;
    float* partial;
    u32* counters;
    template <int N> i64 own() const { return (blockIdx.x * i64(blockDim.x) + threadIdx.x) * N; }
};

// Leaves the sum over threadIdx.y with the threads whose threadIdx.y is 0.
template <int N> void fold_rows(Pack<float, N>& sums) {
    __shared__ float held[N][COLUMN_BLOCK];
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (int rows = blockDim.y; rows > 1; rows = (rows + 7) / 8) {
        int kept = (rows + 7) / 8;
        __syncthreads();
        UNROLLED for (int i = 0; i < N; i++) held[i][thread] = sums[i];
        __syncthreads();
        if (threadIdx.y >= kept) continue;
        for (int row = threadIdx.y + kept; row < rows; row += kept)
            UNROLLED for (int i = 0; i < N; i++) sums[i] += held[i][row * blockDim.x + threadIdx.x];
    }
}

template <int N> void add_uncached(Pack<float, N>& sums, const float* p) {
    if constexpr (N == 1) sums[0] += __ldcg(p);
    UNROLLED for (int i = 0; i + 4 <= N; i += 4) {
        float4 x = __ldcg(reinterpret_cast<const float4*>(p + i));
        sums[i] += x.x, sums[i + 1] += x.y, sums[i + 2] += x.z, sums[i + 3] += x.w;
    }
}

// fetch(index) loads what use(fetched, index) needs of the N elements from that index on. They are apart so that
// several loads are in flight before the first store.
template <int N, class Fetch, class Use> void for_rows(const Columns& shape, Fetch fetch, Use use) {
    constexpr int AHEAD = 4;
    i64 step = gridDim.y * blockDim.y * shape.cols, stop = shape.own<N>() < shape.cols ? shape.rows * shape.cols : 0;
    for (i64 at = (blockIdx.y * blockDim.y + threadIdx.y) * shape.cols + shape.own<N>(); at < stop; at += AHEAD * step) {
        decltype(fetch(0)) fetched[AHEAD];
        UNROLLED for (int i = 0; i < AHEAD; i++)
            if (at + i * step < stop) fetched[i] = fetch(at + i * step);
        UNROLLED for (int i = 0; i < AHEAD; i++)
            if (at + i * step < stop) use(fetched[i], at + i * step);
    }
}

// As for_rows, with add(fetched, index, sums). finish(col, sums) gets the totals, unless there are no counters.
template <int N, int SUMS, class Fetch, class Add, class Finish>
void sum_columns(const Columns& shape, Fetch fetch, Add add, Finish finish) {
    i64 col = shape.own<N>();
    bool inside = col < shape.cols;
    Pack<float, N> sums[SUMS] = {};
    for_rows<N>(shape, fetch, [&](const auto& fetched, i64 at) { add(fetched, at, sums); });
    if (!shape.counters) return;
    UNROLLED for (int s = 0; s < SUMS; s++) fold_rows(sums[s]);
    if (gridDim.y > 1) {
        UNROLLED for (int s = 0; s < SUMS; s++) {
            if (inside && threadIdx.y == 0) store(shape.partial + (blockIdx.y * SUMS + s) * shape.cols + col, sums[s]);
            sums[s] = {};
        }
        if (!is_last_block(shape.counters + blockIdx.x, gridDim.y)) return;
        _Pragma("unroll 2") for (int part = threadIdx.y; inside && part < gridDim.y; part += blockDim.y)
            UNROLLED for (int s = 0; s < SUMS; s++) add_uncached(sums[s], shape.partial + (part * SUMS + s) * shape.cols + col);
        UNROLLED for (int s = 0; s < SUMS; s++) fold_rows(sums[s]);
    }
    if (inside && threadIdx.y == 0) finish(col, sums);
}

// Where a parameter's gradient goes. Either pointer may be null.
struct Gradient {
    float* out;
    const float* addend;
    template <int N> void put(i64 index, Pack<float, N> values) const {
        Pack<float, N> earlier = load_floats_or<N>(0, addend, index);
        UNROLLED for (int i = 0; i < N; i++) values[i] += earlier[i];
        if (out) store(out + index, values);
    }
};

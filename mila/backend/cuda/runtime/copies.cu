#include "common.cuh"

constexpr int AXES = 8, COPIES = 8;

// Axes are listed innermost first. Strides count units.
template <class Unit> struct Copy {
    Unit* target;
    const Unit* source;
    i64 size, rank, lengths[AXES], target_strides[AXES], source_strides[AXES];
};
template <class Unit> struct Copies { Copy<Unit> at[COPIES]; };

// blockIdx.y picks the copy. Index is u32 where that is enough, since 64-bit division is slow.
template <class Unit, class Index> __global__ void copy_strided(const __grid_constant__ Copies<Unit> copies) {
    const Copy<Unit>& copy = copies.at[blockIdx.y];
    if (thread_number() >= copy.size) return;
    Index rest = thread_number();
    i64 to = 0, from = 0;
    for (int axis = 0; axis < copy.rank; axis++) {
        Index outer = axis + 1 < copy.rank ? rest / Index(copy.lengths[axis]) : 0;
        i64 position = rest - outer * Index(copy.lengths[axis]);
        to += position * copy.target_strides[axis];
        from += position * copy.source_strides[axis];
        rest = outer;
    }
    copy.target[to] = copy.source[from];
}

template <class Unit> __global__ void clear(Unit* target, i64 count) {
    if (thread_number() < count) target[thread_number()] = Unit{};
}

// out = xᵀ + addend, for x: (batch, rows, cols). A tile passes through shared memory, so both sides coalesce.
template <class Out, class T>
__global__ void transpose(Out* out, const Out* addend, const T* x, i64 rows, i64 cols) {
    __shared__ Wide<T> tile[WARP][WARP + 1];
    u32 across = (cols + WARP - 1) / WARP, down = (rows + WARP - 1) / WARP;
    i64 left = blockIdx.x % across * WARP, top = blockIdx.x / across % down * WARP;
    i64 start = blockIdx.x / across / down * rows * cols;
    for (int i = threadIdx.y; i < WARP; i += blockDim.y)
        if (top + i < rows && left + threadIdx.x < cols) tile[i][threadIdx.x] = x[start + (top + i) * cols + left + threadIdx.x];
    __syncthreads();
    for (int i = threadIdx.y; i < WARP; i += blockDim.y) {
        if (left + i >= cols || top + threadIdx.x >= rows) continue;
        i64 at = start + (left + i) * rows + top + threadIdx.x;
        out[at] = addend ? Out(tile[threadIdx.x][i] + addend[at]) : Out(tile[threadIdx.x][i]);
    }
}

template <class = void> __global__ void read_clock(i64* nanoseconds) { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*nanoseconds)); }

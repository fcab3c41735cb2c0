#include "common.cuh"

constexpr int AXES = 8, REGIONS = 8;

// Axes are listed innermost first. Strides count units.
template <class Unit> struct Region {
    Unit* target;
    const Unit* source;
    i64 size, rank, lengths[AXES], target_strides[AXES], source_strides[AXES];
};
template <class Unit> struct Regions { Region<Unit> at[REGIONS]; };

// blockIdx.y picks the region. Index is u32 where that is enough, since 64-bit division is slow.
template <class Unit, class Index> __global__ void copy_regions(const __grid_constant__ Regions<Unit> regions) {
    const Region<Unit>& region = regions.at[blockIdx.y];
    if (thread_number() >= region.size) return;
    Index rest = thread_number();
    i64 to = 0, from = 0;
    for (int axis = 0; axis < region.rank; axis++) {
        Index outer = axis + 1 < region.rank ? rest / Index(region.lengths[axis]) : 0;
        i64 position = rest - outer * Index(region.lengths[axis]);
        to += position * region.target_strides[axis];
        from += position * region.source_strides[axis];
        rest = outer;
    }
    region.target[to] = region.source[from];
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

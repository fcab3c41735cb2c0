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

struct SliceCopy { i64 first, step, slots, slot_step, nbytes, to_slots; };

// blockIdx.y counts the turns from `turn` on, and blockIdx.z picks the copy.
template <class Unit> __global__ void copy_slices(const SliceCopy* copies, const i64* turn) {
    SliceCopy copy = copies[blockIdx.z];
    i64 at = thread_number() * sizeof(Unit);
    if (at >= copy.nbytes) return;
    Unit* part = (Unit*)(copy.first + (*turn + blockIdx.y) * copy.step + at);
    Unit* slot = (Unit*)(copy.slots + blockIdx.y * copy.slot_step + at);
    if (copy.to_slots) *slot = *part;
    else *part = *slot;
}

template <class Unit> __global__ void clear(Unit* target, i64 count) {
    if (thread_number() < count) target[thread_number()] = Unit{};
}

// out = xᵀ + addend, for x: (batch, rows, cols). A tile passes through shared memory, so both sides coalesce.
// A block is WARPS warps, and a thread moves N elements at once.
template <class Out, class T, int N>
__global__ void transpose(Out* out, const Out* addend, const T* x, i64 rows, i64 cols) {
    constexpr int SIDE = WARP * N, WARPS = 8;
    __shared__ Wide<T> tile[SIDE][SIDE + 1];
    u32 across = (cols + SIDE - 1) / SIDE, down = (rows + SIDE - 1) / SIDE, own = threadIdx.x * N;
    i64 left = blockIdx.x % across * SIDE, top = blockIdx.x / across % down * SIDE;
    i64 start = blockIdx.x / across / down * rows * cols;
    u32 height = min(i64(SIDE), rows - top), width = min(i64(SIDE), cols - left);
    x += start + top * cols + left + own;
    Packed<T, N> stored[SIDE / WARPS] = {};
    UNROLLED for (int p = 0, i = threadIdx.y; p < SIDE / WARPS; p++, i += WARPS)
        if (i < height && own < width) stored[p] = Packed<T, N>::at(x + i * cols);
    UNROLLED for (int p = 0, i = threadIdx.y; p < SIDE / WARPS; p++, i += WARPS)
        UNROLLED for (int e = 0; e < N; e++) tile[i][own + e] = stored[p][e];
    __syncthreads();
    UNROLLED for (int p = 0, i = threadIdx.y; p < SIDE / WARPS; p++, i += WARPS) {
        if (i >= width || own >= height) break;
        i64 at = start + (left + i) * rows + top + own;
        Pack<Wide<T>, N> values;
        UNROLLED for (int e = 0; e < N; e++) values[e] = tile[own + e][i];
        if (addend)
            UNROLLED for (int e = 0; e < N; e++) values[e] += addend[at + e];
        store(out + at, values);
    }
}

template <class = void> __global__ void read_clock(i64* nanoseconds) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*nanoseconds));
}

// Operations that follow indices. Those that only copy move whole units of up to 16 bytes.
#include "common.cuh"

// out: (outer, count, inner), x: (outer, rows, inner)
template <class Unit>
__global__ void gather(Unit* out, const Unit* x, const int* indices, i64 count, i64 inner, Range rows, i64 units) {
    i64 at = thread_number(), slice = at / inner;
    if (at >= units) return;
    int index = indices[slice % count];
    out[at] = rows.check(index) ? x[(slice / count * rows.limit + index) * inner + at % inner] : Unit{};
}

template <class = void> __global__ void check_indices(const int* indices, Range rows, i64 count) {
    if (thread_number() < count) rows.check(indices[thread_number()]);
}

// out: (outer, rows, inner), updates: (outer, count, inner).
// Each thread checks the first `few` indices, or check_indices has run.
template <class Unit>
__global__ void scatter(Unit* out, const Unit* updates, const int* indices, i64 count, i64 inner, Range rows, i64 few,
                        i64 units) {
    i64 at = thread_number(), slice = at / inner;
    for (int i = 0; i < few; i++)
        if (!rows.check(indices[i])) return;
    if (at < units && !*rows.fault)
        out[(slice / count * rows.limit + indices[slice % count]) * inner + at % inner] = updates[at];
}

// A scatter-add without atomics, over sorted indices. A frequent index makes a long run, so runs are cut at every
// multiple of `piece`: sum_carries adds up each later piece, and the run's first entry then collects them.
struct Sorted {
    const int *indices, *order;
    i64 count, piece, length, inner;

    i64 pieces() const { return (count + piece - 1) / piece; }

    // Where the run that holds `entry` ends, looking no further than `limit`.
    i64 run_end(i64 entry, i64 limit) const {
        i64 low = entry + 1, high = min(limit, count);
        if (low < high && indices[low] != indices[entry]) return low;
        while (low < high) {
            i64 middle = (low + high) / 2;
            if (indices[middle] == indices[entry]) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    template <class Sum, int N, class T> Pack<Sum, N> sum(const T* updates, i64 first, i64 last) const {
        Pack<Sum, N> sums = {};
        _Pragma("unroll 8") for (i64 entry = first; entry < last; entry++) {
            Pack<T, N> update = load<N>(updates + order[entry] * inner);
            UNROLLED for (int i = 0; i < N; i++) sums[i] += update[i];
        }
        return sums;
    }

    // Whether the entry is the first of its index, and that index is in range.
    bool starts_run(i64 entry) const {
        int index = indices[entry];
        return index >= 0 && index < length && (entry == 0 || indices[entry - 1] != index);
    }

    // Fills the pack at `at` of carries: (outer, pieces, inner) from updates: (outer, count, inner), if a run needs it.
    template <int N, class Sum, class T> void carry(Sum* carries, const T* updates, i64 at) const {
        i64 entry = at / inner % pieces() * piece;
        if (entry == 0 || indices[entry - 1] != indices[entry]) return;
        updates += at / inner / pieces() * count * inner + at % inner;
        store(carries + at, sum<Sum, N>(updates, entry, run_end(entry, entry + piece)));
    }

    // The sum of the run that starts at `entry`. Both pointers are at the wanted column.
    template <int N, class Sum, class T> Pack<Sum, N> total(const Sum* carries, const T* updates, i64 entry) const {
        i64 end = run_end(entry, count), next = entry / piece + 1;
        auto sums = sum<Sum, N>(updates, entry, min(end, next * piece));
        _Pragma("unroll 8") for (int later = next, stop = (end + piece - 1) / piece; later < stop; later++) {
            auto carried = load<N>(carries + later * inner);
            UNROLLED for (int i = 0; i < N; i++) sums[i] += carried[i];
        }
        return sums;
    }
};

template <class Out, class T, int N>
__global__ void sum_carries(Wide<Out>* carries, const T* updates, Sorted s, i64 packs) {
    if (thread_number() < packs) s.carry<N>(carries, updates, thread_number() * N);
}

// out: (outer, length, inner)
template <class Out, class T, int N>
__global__ void add_runs(Out* out, const Wide<Out>* carries, const T* updates, Sorted s, i64 packs) {
    if (thread_number() >= packs) return;
    i64 at = thread_number() * N, col = at % s.inner, entry = at / s.inner % s.count, outer = at / s.inner / s.count;
    if (!s.starts_run(entry)) return;
    auto sums =
        s.total<N>(carries + outer * s.pieces() * s.inner + col, updates + outer * s.count * s.inner + col, entry);
    out += (outer * s.length + s.indices[entry]) * s.inner + col;
    auto earlier = load<N>(out);
    UNROLLED for (int i = 0; i < N; i++) sums[i] += earlier[i];
    store(out, sums);
}

// sum_carries, which also clears places: (length,) and so saves a launch.
template <class T, int N>
__global__ void start_rows(int* places, float* carries, const T* updates, Sorted s, i64 threads) {
    if (thread_number() < s.length) places[thread_number()] = 0;
    if (thread_number() * N < s.pieces() * s.inner) s.carry<N>(carries, updates, thread_number() * N);
}

// rows: (1 + count, inner). A run's sum goes to the row after its first entry.
template <class T, int N>
__global__ void sum_rows(float* rows, int* places, const float* carries, const T* updates, Sorted s, i64 packs) {
    if (thread_number() >= packs) return;
    i64 at = thread_number() * N, col = at % s.inner, place = at / s.inner;
    Pack<float, N> sums = {};
    if (place && s.starts_run(place - 1)) {
        sums = s.total<N>(carries + col, updates + col, place - 1);
        if (col == 0) places[s.indices[place - 1]] = place;
    }
    store(rows + at, sums);
}

// out: (B·T, width), ids: (B·T,)
template <class T, int N>
__global__ void encode(T* out, const int* ids, const T* tokens, const T* positions, i64 length, i64 width, Range known,
                       i64 packs) {
    if (thread_number() >= packs) return;
    i64 at = thread_number() * N;
    u32 row = at / width, col = at - row * width;
    int id = ids[row];
    Pack<float, N> sum = load_floats<N>(tokens + (known.check(id) ? id : 0) * width + col);
    Pack<float, N> position = load_floats<N>(positions + row % u32(length) * width + col);
    UNROLLED for (int i = 0; i < N; i++) sum[i] += position[i];
    store(out + at, sum);
}

constexpr int ARRAYS = 4;

struct Batch {
    struct {
        u8* out;
        const u8* array;
        i64 row_bytes;
    } at[ARRAYS];
};

template <class Unit> void copy_row(u8* out, const u8* row, i64 bytes) {
    for (i64 i = blockIdx.z * blockDim.x + threadIdx.x; i < bytes / sizeof(Unit); i += gridDim.z * blockDim.x)
        reinterpret_cast<Unit*>(out)[i] = reinterpret_cast<const Unit*>(row)[i];
}

// blockIdx is (row, array, stretch of the row). The last block to finish moves the cursor on by `advance`.
template <class = void>
__global__ void next_batch(const __grid_constant__ Batch batch, const int* order, int* cursor, i64 advance,
                           u32* counter) {
    auto [out, array, bytes] = batch.at[blockIdx.y];
    out += blockIdx.x * bytes;
    array += order[*cursor + blockIdx.x] * bytes;
    if (bytes % 16 == 0) copy_row<uint4>(out, array, bytes);
    else if (bytes % 4 == 0) copy_row<u32>(out, array, bytes);
    else copy_row<u8>(out, array, bytes);
    if (is_last_block(counter, gridDim.x * gridDim.y * gridDim.z) && threadIdx.x == 0) *cursor += advance;
}

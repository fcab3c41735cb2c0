// What cuDNN's attention needs around it to honour a mask.
#include "common.cuh"

template <class T> __global__ void mask_to_bias(T* bias, const bool* mask, i64 count) {
    if (i64 i = thread_number(); i < count) bias[i] = T(mask[i] ? 0.0f : -INFINITY);
}

// bias: (rows, keys). firsts: (rows,), each row's first visible key, or `keys`. A warp owns a row.
template <class T> __global__ void find_first_keys(int* firsts, const T* bias, i64 keys, i64 rows) {
    i64 row = thread_number() / WARP;
    if (row >= rows) return;
    int first = keys, lane = threadIdx.x % WARP;
    for (int left = 0; left < first; left += WARP) {
        bool is_visible = left + lane < keys && float(bias[row * keys + left + lane]) != -INFINITY;
        if (u32 lanes = __ballot_sync(ALL_LANES, is_visible)) first = left + __ffs(lanes) - 1;
    }
    if (lane == 0) firsts[row] = first;
}

struct Queries {
    i64 heads, length, keys, depth, causal;
    i64 mask_rows[3];  // The steps through `firsts` for a sample, a head and a query.
};

// out: (B, T, heads, depth), log_sums: (B, heads, T). Whatever cuDNN made of a query that sees no key, its result
// becomes 0, and its log-sum-exp so large that the backward pass finds weights of 0. A thread owns a query.
template <class T>
__global__ void blank_blind_queries(T* out, float* log_sums, const int* firsts, Queries q, i64 count) {
    i64 number = thread_number();
    if (number >= count) return;
    i64 query = number % q.length, head = number / q.length % q.heads, sample = number / q.length / q.heads;
    int first = firsts[sample * q.mask_rows[0] + head * q.mask_rows[1] + query * q.mask_rows[2]];
    if (first < q.keys && (!q.causal || first <= query)) return;
    if (log_sums) log_sums[number] = 1e30f;
    T* result = out + ((sample * q.length + query) * q.heads + head) * q.depth;
    for (int col = 0; col < q.depth; col += 8) store(result + col, filled<float, 8>(0));
}

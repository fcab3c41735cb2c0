#include "common.cuh"

struct Steps { i64 row, col; };

// For integers, which cuBLASLt does not take. A thread computes one element of out: (batch, rows, cols).
template <class T>
__global__ void multiply(T* out, const T* addend, const T* a, Steps by_a, const T* b, Steps by_b, i64 rows, i64 cols,
                         i64 depth, i64 size) {
    i64 at = thread_number(), batch = at / cols / rows;
    if (at >= size) return;
    a += batch * rows * depth + at / cols % rows * by_a.row;
    b += batch * depth * cols + at % cols * by_b.col;
    T sum = addend ? addend[at] : 0;
    for (i64 k = 0; k < depth; k++) sum += a[k * by_a.col] * b[k * by_b.row];
    out[at] = sum;
}

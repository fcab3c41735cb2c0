#include "common.cuh"

// In place, on y: (rows, filters). The ReLU keeps NaN.
template <class T, int N> __global__ void add_bias(T* y, const T* bias, i64 relu, i64 filters, i64 packs) {
    if (thread_number() >= packs) return;
    i64 at = thread_number() * N;
    Pack<float, N> values = load_floats<N>(y + at), shift = load_floats_or<N>(0, bias, at % filters);
    UNROLLED for (int i = 0; i < N; i++) values[i] = relu && values[i] + shift[i] < 0 ? 0 : values[i] + shift[i];
    store(y + at, values);
}

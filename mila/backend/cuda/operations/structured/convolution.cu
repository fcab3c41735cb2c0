#include "common.cuh"

// In place, on y: (rows, filters). Unlike cuBLASLt's, this ReLU keeps NaN.
template <class T, int N> __global__ void add_bias(T* y, const T* bias, i64 relu, i64 filters, i64 packs) {
    if (thread_number() >= packs) return;
    i64 at = thread_number() * N;
    Pack<float, N> values = load_floats<N>(y + at), shift = load_floats_or<N>(0, bias, at % filters);
    UNROLLED for (int i = 0; i < N; i++) values[i] = relu && values[i] + shift[i] < 0 ? 0 : values[i] + shift[i];
    store(y + at, values);
}

struct Axis { i64 length, count, size, stride, before, dilation; };

// patches: (windows, width), of which the first `depth` columns are a window's taps, channel by channel.
struct Unfolding {
    Axis z, y, x;
    i64 channels, depth, width;
};

// columns: (width,), each one's channel in .w and its distance from the window's corner. A thread fills N columns,
// which with WHOLE lie side by side in the image.
template <class T, int N, bool WHOLE> __global__ void unfold(T* patches, const T* x, const int4* columns, Unfolding u, i64 packs) {
    if (thread_number() >= packs) return;
    u32 across = u.width / N, window = u32(thread_number()) / across, first = u32(thread_number()) % across * N;
    u32 line = window / u32(u.x.count), plane = line / u32(u.y.count), sample = plane / u32(u.z.count);
    int left = (window - line * u.x.count) * u.x.stride - u.x.before, top = (line - plane * u.y.count) * u.y.stride - u.y.before;
    int front = (plane - sample * u.z.count) * u.z.stride - u.z.before;
    x += sample * u.z.length * u.y.length * u.x.length * u.channels;
    Pack<T, N> values = {};
    UNROLLED for (int c = 0; c < (WHOLE ? 1 : N); c++) {
        int4 column = columns[first + c];
        u32 i = left + column.x, j = top + column.y, k = front + column.z;
        if (first + c >= u32(u.depth) || i >= u32(u.x.length) || j >= u32(u.y.length) || k >= u32(u.z.length)) continue;
        const T* source = x + (((k * u32(u.y.length) + j) * u32(u.x.length) + i) * u32(u.channels) + column.w);
        if constexpr (WHOLE) values = load<N>(source);
        else values[c] = *source;
    }
    *reinterpret_cast<Pack<T, N>*>(patches + thread_number() * N) = values;
}

// The window whose tap lies on this position, or -1.
inline int window_with(const Axis& axis, int tap, int position) {
    int corner = position + int(axis.before) - tap * int(axis.dilation), window = axis.stride == 1 ? corner : corner / int(axis.stride);
    return corner >= 0 && window * int(axis.stride) == corner && window < axis.count ? window : -1;
}

#define EACH_WINDOW(window, tap, axis, position) \
    for (int tap = 0, window; tap < axis.size; tap++) if ((window = window_with(axis, tap, position)) >= 0)

// The adjoint of unfold. A thread gathers N channels of one position.
template <class T, int N> __global__ void fold_patches(T* dx, const T* addend, const T* dpatches, Unfolding u, i64 packs) {
    if (thread_number() >= packs) return;
    u32 across = u.channels / N, position = u32(thread_number()) / across, channel = u32(thread_number()) % across * N;
    u32 line = position / u32(u.x.length), plane = line / u32(u.y.length), sample = plane / u32(u.z.length);
    Pack<float, N> sum = load_floats_or<N>(0, addend, thread_number() * N);
    EACH_WINDOW(k, c, u.z, plane - sample * u.z.length) EACH_WINDOW(j, b, u.y, line - plane * u.y.length)
    EACH_WINDOW(i, a, u.x, position - line * u.x.length) {
        i64 window = ((sample * u.z.count + k) * u.y.count + j) * u.x.count + i;
        Pack<float, N> share = load_floats<N>(dpatches + window * u.width + ((c * u.y.size + b) * u.x.size + a) * u.channels + channel);
        UNROLLED for (int e = 0; e < N; e++) sum[e] += share[e];
    }
    store(dx + thread_number() * N, sum);
}

#include "common.cuh"

// In place, on y: (rows, filters). Unlike cuBLASLt's, this ReLU keeps NaN.
template <class T, int N> __global__ void add_bias(T* y, const T* bias, i64 relu, i64 filters, i64 packs) {
    if (thread_number() >= packs) return;
    i64 at = thread_number() * N;
    Pack<float, N> values = load_floats<N>(y + at), shift = load_floats_or<N>(0, bias, at % filters);
    UNROLLED for (int i = 0; i < N; i++) values[i] = relu && values[i] + shift[i] < 0 ? 0 : values[i] + shift[i];
    store(y + at, values);
}

struct Axis {
    i64 length, count, size, stride, before, dilation;
    // Where a window starts, given its number and that of its line. Before the image, the result wraps around.
    u32 origin(u32 window, u32 line) const { return (window - line * u32(count)) * u32(stride) - u32(before); }
};

// patches: (windows, width), of which the first `depth` columns are a window's taps, channel by channel.
struct Unfolding {
    Axis z, y, x;
    i64 channels, depth, width;
};

// A thread fills N columns, which with WHOLE lie side by side in the image. Its loads have no branch, so all are
// under way at once.
// columns: (N, width / N), each one's distance from the window's corner along the axes, and in .w in elements.
template <class T, int N, bool WHOLE>
__global__ void unfold(T* patches, const T* x, const int4* columns, Unfolding u, i64 packs) {
    if (thread_number() >= packs) return;
    u32 across = u32(u.width) / N, window = u32(thread_number()) / across, pack = u32(thread_number()) % across;
    u32 line = window / u32(u.x.count), plane = line / u32(u.y.count), sample = plane / u32(u.z.count);
    u32 left = u.x.origin(window, line), top = u.y.origin(line, plane), front = u.z.origin(plane, sample);
    u32 corner =
        (((sample * u32(u.z.length) + front) * u32(u.y.length) + top) * u32(u.x.length) + left) * u32(u.channels);
    Pack<T, N> values;
    UNROLLED for (int c = 0; c < (WHOLE ? 1 : N); c++) {
        int4 column = columns[c * across + pack];
        bool inside = (left + column.x < u32(u.x.length)) & (top + column.y < u32(u.y.length)) &
                      (front + column.z < u32(u.z.length));
        auto found = load<(WHOLE ? N : 1)>(x + (inside ? corner + column.w : 0));
        if constexpr (WHOLE) values = inside ? found : Pack<T, N>{};
        else values[c] = inside ? found[0] : T{};
    }
    *reinterpret_cast<Pack<T, N>*>(patches + thread_number() * N) = values;
}

// The window whose tap lies on this position, or -1.
inline int window_with(const Axis& axis, int tap, int position) {
    int corner = position + int(axis.before) - tap * int(axis.dilation),
        window = axis.stride == 1 ? corner : corner / int(axis.stride);
    return corner >= 0 && window * int(axis.stride) == corner && window < axis.count ? window : -1;
}

#define EACH_WINDOW(window, tap, axis, position) \
    for (int tap = 0, window; tap < axis.size; tap++) \
        if ((window = window_with(axis, tap, position)) >= 0)

// The adjoint of unfold. A thread gathers N channels of one position.
template <class T, int N>
__global__ void fold_patches(T* dx, const T* addend, const T* dpatches, Unfolding u, i64 packs) {
    if (thread_number() >= packs) return;
    u32 across = u.channels / N, position = u32(thread_number()) / across, channel = u32(thread_number()) % across * N;
    u32 line = position / u32(u.x.length), plane = line / u32(u.y.length), sample = plane / u32(u.z.length);
    Pack<float, N> sum = load_floats_or<N>(0, addend, thread_number() * N);
    EACH_WINDOW(k, c, u.z, plane - sample * u.z.length)
        EACH_WINDOW(j, b, u.y, line - plane * u.y.length)
            EACH_WINDOW(i, a, u.x, position - line * u.x.length) {
                i64 window = ((sample * u.z.count + k) * u.y.count + j) * u.x.count + i;
                Pack<float, N> share = load_floats<N>(dpatches + window * u.width +
                                                      ((c * u.y.size + b) * u.x.size + a) * u.channels + channel);
                UNROLLED for (int e = 0; e < N; e++) sum[e] += share[e];
            }
    store(dx + thread_number() * N, sum);
}

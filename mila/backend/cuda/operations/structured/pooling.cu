// Pooling over three spatial axes. A thread takes N channels of one position, and gathers, so there are no atomics.
#include "common.cuh"

constexpr u16 NO_TAP = 0xffff;

template <int SIZE, int STRIDE> struct Axis {
    static constexpr int size = SIZE, OVERLAP = (SIZE + STRIDE - 1) / STRIDE;
    i64 length, count, before;

    int origin(int window) const { return window * STRIDE - int(before); }
    // The positions in a window, from .x up to .y.
    int2 positions(int window) const { return {max(origin(window), 0), min(origin(window) + SIZE, int(length))}; }
    int taps(int window) const { return positions(window).y - positions(window).x; }

    // The nth of the OVERLAP windows that may hold a position. One that does not is still safe to read.
    struct Candidate { int window; bool holds; };
    Candidate around(int position, int n) const {
        int window = u32(position + int(before)) / STRIDE - n;
        return {min(max(window, 0), int(count) - 1), u32(window) < u32(count) && position < origin(window) + SIZE};
    }
};

template <class Z, class Y, class X> struct Windows {
    Z z;
    Y y;
    X x;
    i64 channels;
    u16 tap(int3 window, int k, int j, int i) const {
        return ((k - z.origin(window.z)) * Y::size + j - y.origin(window.y)) * X::size + i - x.origin(window.x);
    }
    float share(int3 window) const { return 1.0f / (z.taps(window.z) * y.taps(window.y) * x.taps(window.x)); }
};

struct Place {
    int3 at;
    u32 sample, channel;
    Place(int n, u32 channels, u32 depth, u32 height, u32 width) {
        u32 rest = u32(thread_number()) / (channels / n);
        channel = u32(thread_number()) % (channels / n) * n;
        at = {int(rest % width), int(rest / width % height), int(rest / width / height % depth)};
        sample = rest / width / height / depth;
    }
};

#define SPAN(i, range) for (int i = (range).x, i##_stop = (range).y; i < i##_stop; i++)

template <class T, int N, bool MAX, class W>
__global__ void pool(T* out, u16* winners, const T* x, W w, i64 relu, i64 packs) {
    if (thread_number() >= packs) return;
    auto [window, sample, channel] = Place(N, w.channels, w.z.count, w.y.count, w.x.count);
    Pack<float, N> result = {};
    Pack<u16, N> winner = filled<u16, N>(NO_TAP);
    SPAN(k, w.z.positions(window.z))
        SPAN(j, w.y.positions(window.y))
            SPAN(i, w.x.positions(window.x)) {
                Pack<float, N> values = load_floats<N>(
                    x + (((sample * w.z.length + k) * w.y.length + j) * w.x.length + i) * w.channels + channel);
                UNROLLED for (int c = 0; c < N; c++) {
                    if (!MAX) result[c] += values[c];
                    else if ((winner[c] == NO_TAP && !relu) || (result[c] == result[c] && !(values[c] <= result[c])))
                        result[c] = values[c], winner[c] = w.tap(window, k, j, i);
                }
            }
    if (!MAX)
        UNROLLED for (int c = 0; c < N; c++) result[c] *= w.share(window);
    store(out + thread_number() * N, result);
    if (winners) store(winners + thread_number() * N, winner);
}

#define CANDIDATES(window, holds, axis, position) \
    for (int n = 0; n < axis.OVERLAP; n++) \
        if (auto [window, holds] = axis.around(position, n); true)

// With no branch around them, the loads of all windows are under way at once.
template <class T, int N, bool MAX, class W>
__global__ void pool_backward(T* dx, const T* dout, const u16* winners, W w, i64 packs) {
    if (thread_number() >= packs) return;
    auto [own, sample, channel] = Place(N, w.channels, w.z.length, w.y.length, w.x.length);
    Pack<float, N> sum = {};
    CANDIDATES(k, in_z, w.z, own.z)
        CANDIDATES(j, in_y, w.y, own.y)
            CANDIDATES(i, in_x, w.x, own.x) {
                u32 at = (((sample * u32(w.z.count) + k) * u32(w.y.count) + j) * u32(w.x.count) + i) * u32(w.channels) +
                         channel;
                auto gradient = Packed<T, N>::at(dout + at);
                bool holds = in_z && in_y && in_x;
                if constexpr (MAX) {
                    auto winner = Packed<u16, N>::at(winners + at);
                    int tap = holds ? w.tap({i, j, k}, own.z, own.y, own.x) : -1;
                    UNROLLED for (int c = 0; c < N; c++) sum[c] += winner[c] == tap ? gradient[c] : 0;
                } else {
                    UNROLLED for (int c = 0; c < N; c++) sum[c] += holds ? gradient[c] * w.share({i, j, k}) : 0;
                }
            }
    store(dx + thread_number() * N, sum);
}

// Pooling over three spatial axes. A thread takes N channels of one position, and gathers, so there are no atomics.
#include "common.cuh"

constexpr u16 NO_TAP = 0xffff;

struct Axis {
    i64 length, count, size, stride, before;
    int origin(int window) const { return window * int(stride) - int(before); }
    // The positions in a window, and the windows that hold a position, from .x up to .y.
    int2 positions(int window) const { return {max(origin(window), 0), min(origin(window) + int(size), int(length))}; }
    int2 windows(int position) const {
        int padded = position + before;
        return {max(padded - int(size) + int(stride), 0) / int(stride), min(padded / int(stride) + 1, int(count))};
    }
    int taps(int window) const { return positions(window).y - positions(window).x; }
};

struct Windows {
    Axis z, y, x;
    i64 channels;
    u16 tap(int3 window, int k, int j, int i) const {
        return ((k - z.origin(window.z)) * int(y.size) + j - y.origin(window.y)) * int(x.size) + i - x.origin(window.x);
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

template <class T, int N, bool MAX> __global__ void pool(T* out, u16* winners, const T* x, Windows w, i64 relu, i64 packs) {
    if (thread_number() >= packs) return;
    auto [window, sample, channel] = Place(N, w.channels, w.z.count, w.y.count, w.x.count);
    Pack<float, N> result = {};
    Pack<u16, N> winner = filled<u16, N>(NO_TAP);
    SPAN(k, w.z.positions(window.z)) SPAN(j, w.y.positions(window.y)) SPAN(i, w.x.positions(window.x)) {
        Pack<float, N> values = load_floats<N>(x + (((sample * w.z.length + k) * w.y.length + j) * w.x.length + i) * w.channels + channel);
        UNROLLED for (int c = 0; c < N; c++) {
            if (!MAX) result[c] += values[c];
            else if ((winner[c] == NO_TAP && !relu) || (result[c] == result[c] && !(values[c] <= result[c])))
                result[c] = values[c], winner[c] = w.tap(window, k, j, i);
        }
    }
    if (!MAX) UNROLLED for (int c = 0; c < N; c++) result[c] *= w.share(window);
    store(out + thread_number() * N, result);
    if (winners) store(winners + thread_number() * N, winner);
}

template <class T, int N, bool MAX> __global__ void pool_backward(T* dx, const T* dout, const u16* winners, Windows w, i64 packs) {
    if (thread_number() >= packs) return;
    auto [own, sample, channel] = Place(N, w.channels, w.z.length, w.y.length, w.x.length);
    Pack<float, N> sum = {};
    SPAN(k, w.z.windows(own.z)) SPAN(j, w.y.windows(own.y)) SPAN(i, w.x.windows(own.x)) {
        i64 at = (((sample * w.z.count + k) * w.y.count + j) * w.x.count + i) * w.channels + channel;
        Pack<float, N> gradient = load_floats<N>(dout + at);
        if constexpr (MAX) {
            Pack<u16, N> winner = load<N>(winners + at);
            UNROLLED for (int c = 0; c < N; c++) sum[c] += winner[c] == w.tap({i, j, k}, own.z, own.y, own.x) ? gradient[c] : 0;
        } else {
            UNROLLED for (int c = 0; c < N; c++) sum[c] += gradient[c] * w.share({i, j, k});
        }
    }
    store(dx + thread_number() * N, sum);
}

// Depthwise convolution. A thread takes N channels of a tile that is a few columns wide, and walks down its rows with
// the kernel and the unfinished rows in registers. Neighbouring threads take neighbouring channels, so loads coalesce.
#include "common.cuh"

constexpr int THREADS = 128, BLOCKS = 3;  // That leaves a thread 168 registers.

// Along one axis, tap t of output a reads input (a * DOWN + t + SKIP) / UP, where that is whole.
// A convolution has its stride as DOWN. Its input gradient has it as UP, and the taps in reverse.
template <int SIZE_, int DOWN_, int UP_, int SKIP> struct Taps {
    static constexpr int SIZE = SIZE_, DOWN = DOWN_, UP = UP_;
    // A step of a walk takes DOWN inputs, adds to HELD outputs from LAG behind, and finishes the first UP of them.
    static constexpr int LAG = (SIZE - 1 + SKIP) / DOWN, HELD = SIZE < UP ? UP : (SIZE - 1) / DOWN + 1;

    static constexpr int inputs_of(int outputs) { return ((outputs - 1) * DOWN + SIZE - 1 + SKIP) / UP + 1; }
    static constexpr int tap(int output, int input) { return input * UP - output * DOWN - SKIP; }
};

// The positions from `first` up to `stop` of an axis. Those below 0 are padding.
struct Span { int first, stop, length; };

// `Taps` counts inputs from `origin`. Each of the `tiles` has `each` outputs, or the rest.
struct Axis {
    i64 inputs, outputs, origin, each, tiles;

    Span outputs_of(int tile) const {
        return {tile * int(each), min((tile + 1) * int(each), int(outputs)), int(outputs)};
    }
    template <class A> Span inputs_of(Span made) const {
        int first = made.first / A::UP * A::DOWN + int(origin);
        return {first, min(first + A::inputs_of(made.stop - made.first), int(inputs)), int(inputs)};
    }
};

struct Tiling {
    Axis y, x;
    i64 channels, tiles;
};

// Where a thread's channels of a tile lie in an image. Rows and columns count from the tile's corner.
template <int COLUMNS> struct Patch {
    int top, bottom;
    u32 corner, pitch, channels;
    u64 inside;

    Patch(u32 sample, Span rows, Span columns, u32 channel, u32 channels)
        : top(max(-rows.first, 0)), bottom(rows.stop - rows.first), pitch(columns.length * channels),
          channels(channels) {
        corner = (sample * rows.length + rows.first) * pitch + columns.first * channels + channel;
        auto before = [&](int column) { return (1ull << min(max(column - columns.first, 0), COLUMNS)) - 1; };
        inside = before(columns.stop) & ~before(0);
    }
    template <class T, class Visit> void along(int row, T* image, Visit visit) const {
        u64 present = top <= row && row < bottom ? inside : 0;
        T* pixel = image + int(corner + row * pitch);
        UNROLLED for (int i = 0; i < COLUMNS; i++, pixel += channels)
            if ((u32(present >> (i / 32 * 32)) >> (i % 32)) & 1) visit(i, pixel);  // Bits of a u32 are cheaper to test.
    }
};

template <class Y, class X, int COLUMNS> struct Tile {
    Patch<X::inputs_of(COLUMNS)> in;
    Patch<COLUMNS> out;

    static Tile at(const Tiling& t, u32 number, u32 channel) {
        u32 band = number / u32(t.x.tiles), sample = band / u32(t.y.tiles), channels = t.channels;
        Span rows = t.y.outputs_of(band % u32(t.y.tiles)), columns = t.x.outputs_of(number % u32(t.x.tiles));
        return {{sample, t.y.inputs_of<Y>(rows), t.x.inputs_of<X>(columns), channel, channels},
                {sample, rows, columns, channel, channels}};
    }
};

// Reads the rows of a patch one step ahead of their use. Padding reads as zeros.
template <class T, int N, int COLUMNS> struct Reader {
    Packed<T, N> pixels[COLUMNS];

    void fetch(const Patch<COLUMNS>& patch, int row, const T* image) {
        *this = {};
        patch.along(row, image, [&](int i, const T* pixel) { pixels[i] = Packed<T, N>::at(pixel); });
    }
    void unpack(Pack<float, N> (&row)[COLUMNS]) const {
        UNROLLED for (int i = 0; i < COLUMNS; i++) row[i] = pixels[i].floats();
    }
};

template <int N> void add(Pack<float, N>& sum, const Pack<float, N>& x) {
    UNROLLED for (int c = 0; c < N; c++) sum[c] += x[c];
}

template <int N> void add_product(Pack<float, N>& sum, const Pack<float, N>& a, const Pack<float, N>& b) {
    UNROLLED for (int c = 0; c < N; c++) sum[c] = fmaf(a[c], b[c], sum[c]);
}

// Calls visit(held row, output column, input column, tap) for each product that a step's `input`th row is part of.
template <class Y, class X, int COLUMNS, class Visit> void each_product(int input, Visit visit) {
    UNROLLED for (int h = 0; h < Y::HELD; h++)
        UNROLLED for (int i = 0; i < X::SIZE; i++)
            UNROLLED for (int a = 0; a < COLUMNS; a++) {
                int j = Y::tap(h - Y::LAG, input), spread = i - X::tap(a, 0);
                if (0 <= j && j < Y::SIZE && spread % X::UP == 0) visit(h, a, spread / X::UP, j * X::SIZE + i);
            }
}

// out = the convolution of x + bias + addend. Each tap's channels lie `tap_step` after those of the tap before.
template <class T, int N, class Y, class X, int COLUMNS, bool ADDS>
__global__ void __launch_bounds__(THREADS, BLOCKS)
    depthwise(T* out, const T* addend, const T* x, const T* kernel, i64 tap_step, const T* bias, Tiling t) {
    using Floats = Pack<float, N>;
    constexpr int TAPS = Y::SIZE * X::SIZE, INPUTS = X::inputs_of(COLUMNS);
    u32 packs = u32(t.channels) / N, number = u32(thread_number()) / packs, channel = u32(thread_number()) % packs * N;
    if (number >= t.tiles) return;
    auto tile = Tile<Y, X, COLUMNS>::at(t, number, channel);
    int step = min(tile.in.top / Y::DOWN, Y::LAG / Y::UP);  // Earlier ones take only padding, and finish nothing.
    Reader<T, N, INPUTS> next[Y::DOWN];
    UNROLLED for (int s = 0; s < Y::DOWN; s++) next[s].fetch(tile.in, step * Y::DOWN + s, x);

    Floats weights[TAPS], sums[Y::HELD][COLUMNS];
    UNROLLED for (int i = 0; i < TAPS; i++) weights[i] = Packed<T, N>::at(kernel + channel + i * tap_step).floats();
    Floats start = load_floats_or<N>(0, bias, channel);
    UNROLLED for (int h = 0; h < Y::HELD; h++)
        UNROLLED for (int a = 0; a < COLUMNS; a++) sums[h][a] = start;

    auto finish_rows = [&] {
        int first = step * Y::UP - Y::LAG;
        if constexpr (ADDS) {
            Reader<T, N, COLUMNS> extra[Y::UP];
            UNROLLED for (int h = 0; h < Y::UP; h++) extra[h].fetch(tile.out, first + h, addend);
            UNROLLED for (int h = 0; h < Y::UP; h++)
                UNROLLED for (int a = 0; a < COLUMNS; a++) add(sums[h][a], extra[h].pixels[a].floats());
        }
        UNROLLED for (int h = 0; h < Y::UP; h++)
            tile.out.along(first + h, out, [&](int a, T* pixel) { store(pixel, sums[h][a]); });
        UNROLLED for (int h = 0; h < Y::HELD; h++)
            UNROLLED for (int a = 0; a < COLUMNS; a++) sums[h][a] = h + Y::UP < Y::HELD ? sums[h + Y::UP][a] : start;
    };
    // With no branch around the products, moving the sums up costs nothing: a row's first product does it.
    ROLLED do {
        UNROLLED for (int s = 0; s < Y::DOWN; s++) {
            Floats row[INPUTS];
            next[s].unpack(row);
            next[s].fetch(tile.in, (step + 1) * Y::DOWN + s, x);
            each_product<Y, X, COLUMNS>(
                s, [&](int h, int a, int b, int tap) { add_product(sums[h][a], row[b], weights[tap]); });
        }
        finish_rows();
    }
    while (++step * Y::DOWN < tile.in.bottom);
    ROLLED for (; step * Y::UP - Y::LAG < tile.out.bottom; step++) finish_rows();
}

// parts: (gridDim.y, taps, channels), each a block's share of the kernel's gradient. Along x a block has channels,
// and along y tiles. The walk is the convolution's, with rows of dout held in place of the unfinished ones.
template <class T, int N, class Y, class X, int COLUMNS>
__global__ void __launch_bounds__(THREADS, BLOCKS) depthwise_parts(float* parts, const T* dout, const T* x, Tiling t) {
    using Floats = Pack<float, N>;
    constexpr int TAPS = Y::SIZE * X::SIZE, INPUTS = X::inputs_of(COLUMNS);
    u32 channel = (blockIdx.x * blockDim.x + threadIdx.x) * N, tiles = channel < t.channels ? t.tiles : 0;
    Floats sums[TAPS] = {};
    for (u32 number = blockIdx.y * blockDim.y + threadIdx.y; number < tiles; number += gridDim.y * blockDim.y) {
        auto tile = Tile<Y, X, COLUMNS>::at(t, number, channel);
        int step = tile.in.top / Y::DOWN;
        Reader<T, N, INPUTS> next[Y::DOWN];
        Reader<T, N, COLUMNS> next_dout;
        Floats held[Y::HELD][COLUMNS];
        UNROLLED for (int s = 0; s < Y::DOWN; s++) next[s].fetch(tile.in, step * Y::DOWN + s, x);
        UNROLLED for (int h = 0; h < Y::HELD; h++) {
            next_dout.fetch(tile.out, step - Y::LAG + h, dout);
            next_dout.unpack(held[h]);
        }
        ROLLED do {
            next_dout.fetch(tile.out, step + 1, dout);
            UNROLLED for (int s = 0; s < Y::DOWN; s++) {
                Floats row[INPUTS];
                next[s].unpack(row);
                next[s].fetch(tile.in, (step + 1) * Y::DOWN + s, x);
                each_product<Y, X, COLUMNS>(
                    s, [&](int h, int a, int b, int tap) { add_product(sums[tap], row[b], held[h][a]); });
            }
            UNROLLED for (int h = 0; h < Y::LAG; h++)
                UNROLLED for (int a = 0; a < COLUMNS; a++) held[h][a] = held[h + 1][a];
            next_dout.unpack(held[Y::LAG]);
        }
        while (++step * Y::DOWN < tile.in.bottom);
    }

    __shared__ Floats shares[TAPS][THREADS];
    UNROLLED for (int tap = 0; tap < TAPS; tap++) shares[tap][threadIdx.y * blockDim.x + threadIdx.x] = sums[tap];
    __syncthreads();
    if (channel >= t.channels) return;
    for (int tap = threadIdx.y; tap < TAPS; tap += blockDim.y) {
        Floats total = {};
        _Pragma("unroll 4") for (int j = 0; j < blockDim.y; j++) add(total, shares[tap][j * blockDim.x + threadIdx.x]);
        store(parts + (i64(blockIdx.y) * TAPS + tap) * t.channels + channel, total);
    }
}

// out: (size,) = addend + the sum of parts: (count, size). A block takes WARP columns, and its warps share the rows.
template <class = void>
__global__ void add_parts(float* out, const float* addend, const float* parts, i64 count, i64 size) {
    __shared__ float shares[WARP][WARP];
    i64 column = blockIdx.x * i64(WARP) + threadIdx.x;
    int rows = column < size ? count : 0;
    float total = 0;
    _Pragma("unroll 8") for (int row = threadIdx.y; row < rows; row += blockDim.y) total += parts[row * size + column];
    shares[threadIdx.y][threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.y || column >= size) return;
    for (int j = 1; j < blockDim.y; j++) total += shares[j][threadIdx.x];
    out[column] = addend ? total + addend[column] : total;
}

// Products with a matrix of codes, and its columns as floats. contracts/quantized.py describes the layout.
#include "common.cuh"

constexpr int PANEL = 32, STEP = 32;
constexpr u32 BOTH = 0x10001;  // Puts a number into both halves of a word.

template <int BITS> struct Coded {
    static constexpr int PAIRS = 16 / BITS, WORDS = STEP * BITS / 32;  // Of a word, and of a column's step.
    static constexpr u32 MIDDLE = 1 << (BITS - 1), MASK = (1 << BITS) - 1;
    const u32* words;
    const float* scales;
    const u8* zeros;
    i64 depth, columns, steps, groups, steps_a_group;

    const u32* words_at(i64 column, int step) const {
        return words + (column / PANEL * steps + step) * WORDS * PANEL + column % PANEL;
    }
    i64 group_at(i64 column, int step) const {
        return (column / PANEL * groups + u32(step) / u32(steps_a_group)) * PANEL + column % PANEL;
    }
};

// (a & mask) ^ flipped. The compiler would spend an instruction on each constant.
inline u32 masked_and_flipped(u32 a, u32 mask, u32 flipped) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(a) : "r"(mask), "r"(flipped));
    return a;
}

// A pair of codes less the zero in byte `place`, as 16-bit floats, exactly.
// A number in the low bits of 1024 adds to it.
template <int BITS> u32 centred(float16, u32 codes, u32 zeros, int place) {
    u32 pair = masked_and_flipped(codes, Coded<BITS>::MASK * BOTH, 0x6400 * BOTH),
        less = __byte_perm(zeros, 0xe4, 0x4040 + 0x101 * place);
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3c00 * BOTH), "r"(less));
    return pair;
}

// In a bfloat16 that is 128, with room for only seven bits. The eighth chooses between subtracting 256 and 128.
template <int BITS> u32 centred(bfloat16, u32 codes, u32 zeros, int place) {
    u32 pair = masked_and_flipped(codes, (Coded<BITS>::MASK & 0x7f) * BOTH, 0x4300 * BOTH);
    u32 less = BITS == 8 ? masked_and_flipped(codes, 0x80 * BOTH, 0xc380 * BOTH)
                         : __byte_perm(zeros, 0xc3, 0x4040 + 0x101 * place);
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3f80 * BOTH), "r"(less));
    return pair;
}

#define MMA(type) \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
        : "r"(upper), "r"(lower), "r"(b))
inline void mma(float16, float (&c)[4], u32 upper, u32 lower, u32 b) { MMA("f16"); }
inline void mma(bfloat16, float (&c)[4], u32 upper, u32 lower, u32 b) { MMA("bf16"); }

// Eight inputs, as pairs for the tensor cores. A float is exactly the sum of three bfloat16.
template <class T> struct Inputs {
    using Half = typename Either<sizeof(T) == 4, bfloat16, T>::type;
    static constexpr int PARTS = sizeof(T) == 4 ? 3 : 1;
    union {
        Pack<T, 8> values;
        u32 words[2 * sizeof(T)];
    };

    template <bool ALIGNED> void read(const T* x, int count) {
        UNROLLED for (u32& word : words) word = 0;
        if (ALIGNED && count > 0) values = load<8>(x);
        if (!ALIGNED)
            UNROLLED for (int i = 0; i < 8; i++)
                if (i < count) values[i] = x[i];
    }
    // Each call gives the next part.
    u32 take(int pair) {
        if constexpr (PARTS == 1) {
            return words[pair];
        } else {
            u32 both = __byte_perm(words[2 * pair], words[2 * pair + 1], 0x7632);
            UNROLLED for (int i = 0; i < 2; i++) values[2 * pair + i] -= part_of(Half(), both, i);
            return both;
        }
    }
};

// out: (rows, columns), x: (rows, depth). A block has 8 * COLS columns and 8 * TILES rows, and its warps share out the
// steps. The weights are the left operand of the tensor cores. Of a step, a thread has eight codes each of COLS
// columns. It reads the same eight inputs, so their order needs no shuffle.
// A group has GROUP steps, or with 0 there is one.
template <class T, int BITS, int GROUP, bool ALIGNED, int TILES, int COLS, int WARPS>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    multiply_coded(T* out, const T* addend, const T* bias, const T* x, i64 rows, Coded<BITS> w) {
    using Half = typename Inputs<T>::Half;
    constexpr int LOADS = BITS / 4, WIDTH = 8 * COLS, AHEAD = sizeof(T) * TILES > 2 ? 2 : 4;
    int warp = threadIdx.x / WARP, quad = threadIdx.x % WARP / 4, part = threadIdx.x % 4, top = blockIdx.y * 8 * TILES;
    int left = blockIdx.x * WIDTH, steps = w.steps, depth = w.depth;
    const u32* own_words = w.words_at(left + COLS * quad, 0) + part * LOADS * PANEL;
    const float* own_scales = w.scales + w.group_at(left + COLS * quad, 0);
    const u8* own_zeros = w.zeros + w.group_at(left + COLS * quad, 0);
    x += (top + quad) * w.depth + 8 * part;
    float totals[TILES][COLS / 2][4] = {};
    for (int first = warp * AHEAD; first < steps; first += WARPS * AHEAD) {
        Pack<u32, COLS> words[AHEAD][LOADS];
        Pack<float, COLS> scales[AHEAD];
        u32 zeros[AHEAD];
        Inputs<T> inputs[AHEAD][TILES];
        UNROLLED for (int a = 0; a < AHEAD; a++) {
            u32 step = min(first + a, steps - 1), k = (first + a) * STEP;
            UNROLLED for (int i = 0; i < LOADS; i++) words[a][i] = load<COLS>(own_words + (step * w.WORDS + i) * PANEL);
            zeros[a] = w.MIDDLE * 0x01010101;
            if constexpr (GROUP > 0) {
                scales[a] = load<COLS>(own_scales + step / GROUP * PANEL);
                using Zeros = typename Either<COLS == 4, u32, u16>::type;
                zeros[a] = *reinterpret_cast<const Zeros*>(own_zeros + step / GROUP * PANEL);
            }
            UNROLLED for (int tile = 0; tile < TILES; tile++)
                inputs[a][tile].template read<ALIGNED>(x + 8 * tile * w.depth + k,
                                                       top + 8 * tile + quad < rows ? depth - 8 * part - int(k) : 0);
        }
        __syncwarp();  // Or the compiler would save registers by loading each step only when it is needed.
        UNROLLED for (int a = 0; a < AHEAD; a++) {
            float sums[TILES][COLS / 2][4] = {};
            UNROLLED for (int pair = 0; pair < 4; pair++) {
                u32 weights[COLS];
                UNROLLED for (int c = 0; c < COLS; c++)
                    weights[c] =
                        centred<BITS>(Half(), words[a][pair / w.PAIRS][c] >> (pair % w.PAIRS * BITS), zeros[a], c);
                UNROLLED for (int tile = 0; tile < TILES; tile++)
                    UNROLLED for (int i = 0; i < Inputs<T>::PARTS; i++) {
                        u32 b = inputs[a][tile].take(pair);
                        UNROLLED for (int j = 0; j < COLS / 2; j++)
                            mma(Half(), sums[tile][j], weights[2 * j], weights[2 * j + 1], b);
                    }
            }
            UNROLLED for (int tile = 0; tile < TILES; tile++)
                UNROLLED for (int e = 0; e < 2 * COLS; e++)
                    totals[tile][e / 4][e % 4] += sums[tile][e / 4][e % 4] * (GROUP ? scales[a][e / 2] : 1);
        }
    }
    __shared__ float of_warps[WARPS][8 * TILES][WIDTH + 1];
    UNROLLED for (int tile = 0; tile < TILES; tile++)
        UNROLLED for (int e = 0; e < 2 * COLS; e++)
            of_warps[warp][8 * tile + 2 * part + e % 2][COLS * quad + e / 2] = totals[tile][e / 4][e % 4];
    __syncthreads();
    int column = left + threadIdx.x % WIDTH;
    for (int row = threadIdx.x / WIDTH; row < 8 * TILES && top + row < rows && column < w.columns;
         row += WARPS * WARP / WIDTH) {
        i64 at = (top + row) * w.columns + column;
        float sum = 0, offset = (bias ? float(bias[column]) : 0) + (addend ? float(addend[at]) : 0);
        UNROLLED for (int i = 0; i < WARPS; i++) sum += of_warps[i][row][column - left];
        out[at] = (GROUP ? sum : sum / w.scales[column]) + offset;
    }
}

// out: (count, depth). Without ids, it gives the columns in turn. A block has 256 weights of each of 32 columns, and
// eight neighbouring threads write a run of 64.
template <class T, int BITS, bool ALIGNED>
__global__ void __launch_bounds__(256, 4)
    decode_columns(T* out, const int* ids, i64 count, Coded<BITS> w, Range columns) {
    constexpr int AHEAD = 4, LOADS = BITS / 4;
    i64 item = blockIdx.x * i64(PANEL) + threadIdx.x / 8;
    if (item >= count) return;
    int column = !ids ? item : columns.check(ids[item]) ? ids[item] : 0, first = blockIdx.y * 256 + threadIdx.x % 8 * 8;
    u32 words[AHEAD][LOADS], zeros[AHEAD];
    float scales[AHEAD];
    UNROLLED for (int a = 0; a < AHEAD; a++) {
        int step = min((first + 64 * a) / STEP, int(w.steps) - 1);
        UNROLLED for (int i = 0; i < LOADS; i++)
            words[a][i] = w.words_at(column, step)[(threadIdx.x % 4 * LOADS + i) * PANEL];
        scales[a] = w.scales[w.group_at(column, step)],
        zeros[a] = w.zeros ? w.zeros[w.group_at(column, step)] : w.MIDDLE;
    }
    UNROLLED for (int a = 0; a < AHEAD; a++) {
        Pack<float, 8> weights;
        float scale = w.zeros ? scales[a] : 1 / scales[a];
        UNROLLED for (int i = 0; i < 8; i++) {
            int pair = i / 2, shift = pair % w.PAIRS * BITS + i % 2 * 16;
            weights[i] = int(((words[a][pair / w.PAIRS] >> shift) & w.MASK) - zeros[a]) * scale;
        }
        int k = first + 64 * a;
        if (ALIGNED && k < w.depth) store(out + item * w.depth + k, weights);
        if (!ALIGNED)
            UNROLLED for (int i = 0; i < 8; i++)
                if (k + i < w.depth) out[item * w.depth + k + i] = weights[i];
    }
}

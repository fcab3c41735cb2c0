// Products with a matrix of codes, and its columns as floats. contracts/quantized.py describes the layout.
#include "common.cuh"

constexpr int PANEL = 32, STEP = 32;
constexpr u32 BOTH = 0x10001;  // Puts a number into both halves of a word.

template <int BITS> struct Coded {
    static constexpr int PAIRS = 16 / BITS, WORDS = STEP * BITS / 32;  // Of a word, and of a column's step.
    static constexpr u32 MIDDLE = 1 << BITS - 1, MASK = (1 << BITS) - 1;
    const u32* words;
    const float* scales;
    const u8* zeros;
    i64 depth, columns, steps, groups, steps_a_group;

    const u32* words_at(i64 column, int step) const { return words + (column / PANEL * steps + step) * WORDS * PANEL + column % PANEL; }
    i64 group_at(i64 column, int step) const { return (column / PANEL * groups + u32(step) / u32(steps_a_group)) * PANEL + column % PANEL; }
};

// Pairs of codes less their zero, as 16-bit floats, exactly. A code in the low bits of 1024 or 128 is added to that.
template <int BITS> u32 centred(float16, u32 codes, u32 zeros) {
    u32 pair = codes & Coded<BITS>::MASK * BOTH | 0x6400 * BOTH;
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3c00 * BOTH), "r"(zeros | 0xe400 * BOTH));
    return pair;
}

// A bfloat16 has room for only seven bits. The eighth chooses between subtracting 256 and 128.
template <int BITS> u32 centred(bfloat16, u32 codes, u32 zeros) {
    u32 pair = codes & (Coded<BITS>::MASK & 0x7f) * BOTH | 0x4300 * BOTH;
    u32 less = BITS == 8 ? codes & 0x80 * BOTH ^ 0xc380 * BOTH : zeros | 0xc300 * BOTH;
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3f80 * BOTH), "r"(less));
    return pair;
}

#define MMA(type) \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(upper), "r"(lower), "r"(b))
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
        if (!ALIGNED) UNROLLED for (int i = 0; i < 8; i++) if (i < count) values[i] = x[i];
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

// out: (rows, columns), x: (rows, depth). A block has one panel and 8 * TILES rows, and its warps share out the steps.
// The weights are the left operand of the tensor cores. Of a step, a thread has eight codes each of four columns,
// which it loads in one or two instructions. It reads the same eight inputs, so their order needs no shuffle.
template <class T, int BITS, bool GROUPED, bool ALIGNED, int TILES, int WARPS>
__global__ void __launch_bounds__(WARPS * WARP) multiply_coded(T* out, const T* addend, const T* bias, const T* x, i64 rows, Coded<BITS> w) {
    using Half = typename Inputs<T>::Half;
    constexpr int LOADS = BITS / 4, AHEAD = sizeof(T) * TILES > 4 ? 2 : 4;
    int warp = threadIdx.x / WARP, quad = threadIdx.x % WARP / 4, part = threadIdx.x % 4, top = blockIdx.y * 8 * TILES;
    int column = blockIdx.x * PANEL + 4 * quad, steps = w.steps;
    float totals[TILES][2][4] = {};
    for (int first = warp * AHEAD; first < steps; first += WARPS * AHEAD) {
        Pack<u32, 4> words[AHEAD][LOADS];
        Pack<float, 4> scales[AHEAD];
        u32 zeros[AHEAD];
        Inputs<T> inputs[AHEAD][TILES];
        UNROLLED for (int a = 0; a < AHEAD; a++) {
            int step = min(first + a, steps - 1), k = (first + a) * STEP + 8 * part;
            UNROLLED for (int i = 0; i < LOADS; i++) words[a][i] = load_once<4>(w.words_at(column, step) + (part * LOADS + i) * PANEL);
            zeros[a] = GROUPED ? load<1>(reinterpret_cast<const u32*>(w.zeros + w.group_at(column, step)))[0] : w.MIDDLE * 0x01010101;
            if (GROUPED) scales[a] = load<4>(w.scales + w.group_at(column, step));
            UNROLLED for (int tile = 0; tile < TILES; tile++) {
                int row = top + 8 * tile + quad;
                inputs[a][tile].template read<ALIGNED>(x + row * w.depth + k, row < rows ? int(w.depth) - k : 0);
            }
        }
        UNROLLED for (int a = 0; a < AHEAD; a++) {
            float sums[TILES][2][4] = {};
            UNROLLED for (int pair = 0; pair < 4; pair++) {
                u32 weights[4];
                UNROLLED for (int c = 0; c < 4; c++)
                    weights[c] = centred<BITS>(Half(), words[a][pair / w.PAIRS][c] >> pair % w.PAIRS * BITS, __byte_perm(zeros[a], 0, 0x4040 + 0x101 * c));
                UNROLLED for (int tile = 0; tile < TILES; tile++) UNROLLED for (int i = 0; i < Inputs<T>::PARTS; i++) {
                    u32 b = inputs[a][tile].take(pair);
                    UNROLLED for (int j = 0; j < 2; j++) mma(Half(), sums[tile][j], weights[2 * j], weights[2 * j + 1], b);
                }
            }
            UNROLLED for (int tile = 0; tile < TILES; tile++) UNROLLED for (int e = 0; e < 8; e++)
                totals[tile][e / 4][e % 4] += sums[tile][e / 4][e % 4] * (GROUPED ? scales[a][e / 2] : 1);
        }
    }
    __shared__ float of_warps[WARPS][8 * TILES][PANEL + 1];
    UNROLLED for (int tile = 0; tile < TILES; tile++) UNROLLED for (int e = 0; e < 8; e++)
        of_warps[warp][8 * tile + 2 * part + e % 2][4 * quad + e / 2] = totals[tile][e / 4][e % 4];
    __syncthreads();
    column = blockIdx.x * PANEL + threadIdx.x % WARP;
    for (int row = warp; row < 8 * TILES && top + row < rows && column < w.columns; row += WARPS) {
        float sum = 0;
        UNROLLED for (int i = 0; i < WARPS; i++) sum += of_warps[i][row][column % PANEL];
        if (!GROUPED) sum /= w.scales[column];
        i64 at = (top + row) * w.columns + column;
        out[at] = sum + (bias ? float(bias[column]) : 0) + (addend ? float(addend[at]) : 0);
    }
}

// out: (count, depth). Without ids, it gives the columns in turn. A thread has one step, and a warp 32 columns.
template <class T, int BITS, int N> __global__ void decode_columns(T* out, const int* ids, i64 count, Coded<BITS> w, Range columns, i64 threads) {
    i64 item = thread_number() / PANEL / w.steps * PANEL + threadIdx.x % PANEL;
    if (thread_number() >= threads || item >= count) return;
    int step = thread_number() / PANEL % w.steps, column = !ids ? item : columns.check(ids[item]) ? ids[item] : 0;
    float scale = w.scales[w.group_at(column, step)], zero = w.zeros ? w.zeros[w.group_at(column, step)] : w.MIDDLE;
    if (!w.zeros) scale = 1 / scale;
    u32 words[Coded<BITS>::WORDS];
    UNROLLED for (int i = 0; i < w.WORDS; i++) words[i] = w.words_at(column, step)[i * PANEL];
    UNROLLED for (int start = 0; start < STEP; start += N) {
        Pack<float, N> weights;
        UNROLLED for (int i = 0; i < N; i++) {
            int pair = (start + i) / 2;
            weights[i] = (float(words[pair / w.PAIRS] >> pair % w.PAIRS * BITS + (start + i) % 2 * 16 & w.MASK) - zero) * scale;
        }
        if (step * STEP + start < w.depth) store(out + item * w.depth + step * STEP + start, weights);
    }
}

// What the generated kernels of regions call: each thread's points, and the folds across threads, in a fixed order.
#include "functions.cuh"

template <class T> T from_bits(i64 bits) { return T(bits); }
template <> inline float from_bits(i64 bits) { return __int_as_float(int(bits)); }
template <> inline double from_bits(i64 bits) { return __longlong_as_double(bits); }

template <class T> Wide<T> rounded(Wide<T> x) { return T(x); }

// With a zero for its other half, a pair of bfloat16 is a float already. That takes one instruction, and a fast one.
template <> inline float rounded<bfloat16>(float x) { return __uint_as_float(bfloat16_pair(0.0f, x)); }

// A line is one thread's place along the columns of one matrix. `across` of them lie side by side in a matrix, and a
// block holds a group of them along threadIdx.x. Each of `parts` blocks of a group takes its turns at the rows.
struct Frame { i64 rows, cols, lines, across, groups, parts; };

// In each turn a thread has PACKS vectors of N lanes: of one row with ALONG_ROW, and else of one column.
// A vector that is not `inside` stands on the nearest that is, so that only stores and sums have to ask.
// The one that `leads` a row stores what is the same for all of it.
template <class Index, int N, int PACKS, bool ALONG_ROW, bool SUMS> struct Points {
    struct Vector { Index row, col; bool inside, leads; };

    const Frame& frame;
    u32 groups = ALONG_ROW && !SUMS ? 1 : frame.groups, part = blockIdx.x / groups, group = blockIdx.x - part * groups;
    Index line = Index(group) * blockDim.x + threadIdx.x, nearest = min(line, Index(frame.lines) - 1);
    Index outer = ALONG_ROW ? group : nearest / Index(frame.across);
    Index left = (ALONG_ROW ? threadIdx.x : nearest - outer * Index(frame.across)) * N;
    Index height = blockDim.y * (ALONG_ROW ? 1 : PACKS), top = part * height;
    int turn = 0;

    bool has_rows() const { return top < Index(frame.rows); }
    void advance() { top += Index(frame.parts) * height, turn++; }
    Points next() const {
        Points ahead = *this;
        ahead.advance();
        return ahead;
    }

    Vector column(int p) const {
        if (!ALONG_ROW) return {part, left, line == nearest, left == 0};
        Index col = left + p * N * blockDim.x;
        return {part, min(col, Index(frame.cols) - N), col < Index(frame.cols), p == 0 && left == 0};
    }
    // Reductions go up the rows. What came before wrote the last rows last, and what follows reads the first rows
    // first, so both ends are in the cache.
    Vector pack(int p) const {
        Index last = Index(frame.rows) - 1, row = top + threadIdx.y + (ALONG_ROW ? 0 : p * blockDim.y);
        auto [_, col, inside, leads] = column(p);
        return {SUMS || ALONG_ROW ? last - min(row, last) : min(row, last), col, inside && row <= last, leads};
    }
};

#define EACH_PACK \
    UNROLLED for (int p = 0; p < PACKS; p++) \
        if (auto [row, col, inside, leads] = points.pack(p); true)
#define EACH_COLUMN \
    UNROLLED for (int p = 0; p < COLUMNS; p++) \
        if (auto [row, col, inside, leads] = points.column(p); true)
#define EACH_LANE UNROLLED for (int i = 0; i < N; i++)
#define COMBINING(function) [](auto a, auto b) { return step::function(a, b); }

// A weight, a mean, and the weighted sum of squared distances from that mean.
template <class T> struct Moments { T count, mean, squares; };

namespace step {
// `maximum` in one instruction. It serves only reductions, since the compiler merges no two equal lines of assembly.
template <class T> T highest(T a, T b) { return maximum(a, b); }
#if __CUDA_ARCH__ >= 800
inline float highest(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

inline float share(float part, float whole) { return part * quick_reciprocal(whole); }
inline double share(double part, double whole) { return part / whole; }

// Welford's update, for a weight above 0.
template <class T> Moments<T> include(Moments<T> a, T value, T weight) {
    T count = a.count + weight, gap = value - a.mean, part = share(weight, count);
    return {count, fma(gap, part, a.mean), fma(gap * (a.count * part), gap, a.squares)};
}

template <class T> Moments<T> merge(Moments<T> a, Moments<T> b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    a.squares += b.squares;
    return include(a, b.mean, b.count);
}
}  // namespace step

// A row's reduction has three steps, so that those of one pass share a barrier. Turns alternate between two sets of
// slots, so that no second barrier is needed.
template <int STEP, class T> T* slots(int turn) {
    __shared__ T held[2][WARP];
    return held[turn % 2];
}

template <int STEP, int THREADS, class T, class Combine> void offer(T& value, int turn, Combine combine) {
    value = across<(THREADS < WARP ? THREADS : WARP)>(value, combine);
    if constexpr (THREADS > WARP)
        if (threadIdx.x % WARP == 0) slots<STEP, T>(turn)[threadIdx.y * (THREADS / WARP) + threadIdx.x / WARP] = value;
}

// Each row of a block has a barrier of its own, so rows need not keep step.
template <int THREADS, int BLOCK> void wait_for_row() {
    if constexpr (THREADS > WARP && THREADS == BLOCK) __syncthreads();
    else if constexpr (THREADS > WARP) asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.y), "n"(THREADS) : "memory");
}

template <int STEP, int THREADS, class T, class Combine> void collect(T& value, int turn, Combine combine) {
    if constexpr (THREADS > WARP) {
        const T* warps = slots<STEP, T>(turn) + threadIdx.y * (THREADS / WARP);
        value = warps[0];
        UNROLLED for (int warp = 1; warp < THREADS / WARP; warp++) value = combine(value, warps[warp]);
    }
}

template <class T, int N, int BLOCK> T (&staged())[N][BLOCK] {
    __shared__ T held[N][BLOCK];
    return held;
}

// Folds over threadIdx.y, eight rows at a time. Each lane is a job of its own, so that all threads have work.
template <int BLOCK, class T, int N, class Combine>
void fold_down(Pack<T, N>& values, Combine combine) {
    auto& held = staged<T, N, BLOCK>();
    auto at = [&](int i, int row) -> T& { return held[i][row * blockDim.x + threadIdx.x]; };
    __syncthreads();
    EACH_LANE at(i, threadIdx.y) = values[i];
    __syncthreads();
    ROLLED for (int rows = blockDim.y, kept; rows > 1; rows = kept) {
        kept = (rows + 7) / 8;
        ROLLED for (int job = threadIdx.y; job < kept * N; job += blockDim.y) {
            int i = job % N, first = job / N;
            T total = at(i, first);
            UNROLLED for (int k = 1; k < 8; k++)
                if (first + k * kept < rows) total = combine(total, at(i, first + k * kept));
            at(i, first) = total;
        }
        __syncthreads();
    }
    EACH_LANE values[i] = at(i, 0);
}

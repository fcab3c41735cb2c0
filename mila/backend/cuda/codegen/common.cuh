// What all kernels share. Nothing here needs a CUDA header, which keeps compiling fast and installing small.
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.4426950409f, LOWEST = -3e38f;
#define INFINITY __int_as_float(0x7f800000)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// The 16-bit floats only store. They convert to and from float, rounding to nearest even.
struct float16 {
    u16 bits;
    float16() = default;
    float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    operator float() const {
        float x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
};

struct bfloat16 {
    u16 bits;
    bfloat16() = default;
    bfloat16(float x) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    operator float() const { return __uint_as_float(u32(bits) << 16); }
};

template <class T> struct Widened { using type = T; };
template <> struct Widened<float16> { using type = float; };
template <> struct Widened<bfloat16> { using type = float; };
template <class T> using Wide = typename Widened<T>::type;

// N elements that move in one instruction.
constexpr int alignment_of(int bytes) { return bytes % 16 ? bytes & -bytes : 16; }
template <class T, int N> struct alignas(alignment_of(sizeof(T) * N)) Pack {
    T at[N];
    T& operator[](int i) { return at[i]; }
    const T& operator[](int i) const { return at[i]; }
};

template <int N, class T> Pack<T, N> load(const T* p) { return *reinterpret_cast<const Pack<T, N>*>(p); }

template <class To, class From, int N> Pack<To, N> convert(const Pack<From, N>& x) {
    Pack<To, N> y;
    UNROLLED for (int i = 0; i < N; i++) y[i] = To(Wide<From>(x[i]));
    return y;
}

template <int N, class T> Pack<float, N> load_floats(const T* p) { return convert<float>(load<N>(p)); }

template <bool FIRST, class A, class B> struct Either { using type = A; };
template <class A, class B> struct Either<false, A, B> { using type = B; };

template <class T> T part_of(T, u32 word, int i) {
    return T((word >> (8 * sizeof(T) * i)) & ((1u << (8 * sizeof(T))) - 1));
}
inline float part_of(bfloat16, u32 word, int i) { return __uint_as_float(i ? word & 0xffff0000 : word << 16); }
inline float part_of(float16 x, u32 word, int i) {
    x.bits = word >> (16 * i);
    return x;
}

// N elements on their way from memory. Small ones stay in whole words until they are needed: unpacking waits for them,
// and gives each a register of its own.
template <class T, int N> struct Packed {
    static constexpr int EACH = sizeof(T) < 4 && sizeof(T) * N % 4 == 0 ? 4 / sizeof(T) : 1;
    using Word = typename Either<(EACH > 1), u32, T>::type;
    Pack<Word, N / EACH> words;

    static Packed at(const T* p) { return {load<N / EACH>(reinterpret_cast<const Word*>(p))}; }
    Wide<T> operator[](int i) const {
        if constexpr (EACH > 1) return part_of(T(), words[i / EACH], i % EACH);
        else return words[i];
    }
    Pack<float, N> floats() const {
        Pack<float, N> values;
        UNROLLED for (int i = 0; i < N; i++) values[i] = (*this)[i];
        return values;
    }
};

template <class T, int N> Pack<T, N> filled(T value) {
    Pack<T, N> x;
    UNROLLED for (int i = 0; i < N; i++) x[i] = value;
    return x;
}

// For a pointer that may be null.
template <int N, class T> Pack<float, N> load_floats_or(float absent, const T* p, i64 index) {
    return p ? load_floats<N>(p + index) : filled<float, N>(absent);
}

template <class T, class From, int N> void store(T* p, const Pack<From, N>& x) {
    *reinterpret_cast<Pack<T, N>*>(p) = convert<T>(x);
}

// Two bfloat16 round in one instruction.
inline u32 bfloat16_pair(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <int N> void store(bfloat16* p, const Pack<float, N>& x) {
    if constexpr (N % 2) {
        *reinterpret_cast<Pack<bfloat16, N>*>(p) = convert<bfloat16>(x);
    } else {
        Pack<u32, N / 2> pairs;
        UNROLLED for (int i = 0; i < N / 2; i++) pairs[i] = bfloat16_pair(x[2 * i], x[2 * i + 1]);
        *reinterpret_cast<Pack<u32, N / 2>*>(p) = pairs;
    }
}

inline i64 thread_number() { return blockIdx.x * i64(blockDim.x) + threadIdx.x; }

struct Plus {
    template <class T> T operator()(T a, T b) const { return a + b; }
};
struct Higher {
    float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines a value over a group of THREADS, in a fixed order, and gives the result to all of them.
// A group is a whole block, or an aligned part of a warp.
template <int THREADS, class T, class Combine = Plus> T across(T value, Combine combine = {}) {
    UNROLLED for (int distance = 1; distance < THREADS && distance < WARP; distance *= 2)
        value = combine(value, T(__shfl_xor_sync(ALL_LANES, value, distance)));
    if constexpr (THREADS > WARP) {
        __shared__ T warps[THREADS / WARP];
        __syncthreads();
        if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = value;
        __syncthreads();
        value = across<THREADS / WARP>(warps[threadIdx.x % (THREADS / WARP)], combine);
    }
    return value;
}

// Whether this block is the last of `blocks` to get here. That one sees what the others wrote, through __ldcg.
inline bool is_last_block(u32* counter, u32 blocks) {
    __threadfence();
    __syncthreads();
    bool last = threadIdx.x == 0 && threadIdx.y == 0 && atomicInc(counter, blocks - 1) == blocks - 1;
    last = __syncthreads_or(last);
    __threadfence();
    return last;
}

// The limit of an index, and the fault that one outside it reports.
struct Range {
    i64 limit;
    u64* fault;
    i64 code;
    bool check(i64 index) const {
        if (u64(index) < u64(limit)) return true;
        if (atomicCAS(fault, 0, code) == 0) fault[1] = index;
        return false;
    }
};

// Wellons's lowbias32 permutation.
inline u32 mix(u32 x) {
    x = (x ^ x >> 16) * 0x7feb352d;
    x = (x ^ x >> 15) * 0x846ca68b;
    return x ^ x >> 16;
}

inline float uniform(i64 key, u32 index) { return (mix(mix(index + u32(key)) ^ u32(key >> 32)) >> 8) * 0x1p-24f; }

inline float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

inline float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

inline float sigmoid(float x) { return quick_reciprocal(1.0f + quick_exp2(x * -LOG2_E)); }

// The 8-bit floats, E4M3 and E5M2. They convert in pairs, to nearest even and at most to the largest number.
#include "common.cuh"

template <bool E5M2> u16 float8_pair(float low, float high) {
    u16 pair;
    if constexpr (E5M2) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

template <bool E5M2> u16 float8_pair(u32 halves) {
    u16 pair;
    if constexpr (E5M2) asm("cvt.rn.satfinite.e5m2x2.f16x2 %0, %1;" : "=h"(pair) : "r"(halves));
    else asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(pair) : "r"(halves));
    return pair;
}

template <bool E5M2> struct Code { u8 bits; };
using e4m3 = Code<false>;
using e5m2 = Code<true>;

template <bool E5M2, int N> void store(Code<E5M2>* p, const Pack<float, N>& x) {
    Pack<u32, N / 4> words;
    UNROLLED for (int i = 0; i < N; i += 4) {
        u16 low = float8_pair<E5M2>(x[i], x[i + 1]), high = float8_pair<E5M2>(x[i + 2], x[i + 3]);
        asm("mov.b32 %0, {%1, %2};" : "=r"(words[i / 4]) : "h"(low), "h"(high));
    }
    *reinterpret_cast<Pack<u32, N / 4>*>(p) = words;
}

// Two float16 hold any pair exactly.
template <bool E5M2> u32 halves_of(u16 pair) {
    u32 halves;
    if constexpr (E5M2) asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
    else asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return halves;
}

inline float binade(float x) { return __uint_as_float(__float_as_uint(x) & 0x7f800000); }

// As in graph/float8/encoding.py. NaN gives infinity.
inline float scale_for(float peak, float largest) {
    float exact = peak * (2 / largest);
    return binade(exact < 0x1p-100f ? 0x1p-100f : exact);
}

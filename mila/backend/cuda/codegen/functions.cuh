// The elementwise primitives, for generated regions to call. They see float where a tensor has 16 bits.
#include "float8.cuh"

template <class T> constexpr bool is_real = T(0.5) * 2 == T(1) && T(0.5) != T(1);

namespace step {
template <class T> T cast(T x) { return x; }
template <class T> T where(bool chosen, T a, T b) { return chosen ? a : b; }
template <class T> T add(T a, T b) { return a + b; }
template <class T> T subtract(T a, T b) { return a - b; }
template <class T> T multiply(T a, T b) { return a * b; }
template <class T> T divide(T a, T b) { return a / b; }
template <class T> T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T negative(T x) { return -x; }
template <class T> bool equal(T a, T b) { return a == b; }
template <class T> bool not_equal(T a, T b) { return a != b; }
template <class T> bool less(T a, T b) { return a < b; }
template <class T> bool less_equal(T a, T b) { return a <= b; }
inline bool logical_and(bool a, bool b) { return a && b; }
inline bool logical_or(bool a, bool b) { return a || b; }
inline bool logical_not(bool x) { return !x; }
template <class T> T bitwise_and(T a, T b) { return a & b; }
template <class T> T bitwise_or(T a, T b) { return a | b; }
template <class T> T bitwise_xor(T a, T b) { return a ^ b; }
template <class T> T left_shift(T x, T places) { return T(u64(x) << places); }
template <class T> T right_shift(T x, T places) { return x >> places; }

template <class T> T absolute(T x) {
    if constexpr (is_real<T>) return fabs(x);
    else return x < 0 ? -x : x;
}

// Quotients round down and remainders take the divisor's sign, as in Python. Integers divided by 0 give 0.
template <class T> T mod(T a, T b) {
    T rest;
    if constexpr (is_real<T>) rest = fmod(a, b);
    else rest = b ? a % b : 0;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T> T floor_divide(T a, T b) {
    if constexpr (is_real<T>) return b == 0 ? a / b : rint((a - mod(a, b)) / b);
    else return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}

template <class T> T power(T a, T b) {
    if constexpr (is_real<T>) {
        return b == 2 ? a * a : pow(a, b);
    } else {
        if (b < 0) return a == 1 || a == -1 ? (b % 2 ? a : 1) : 0;
        T result = 1;
        for (; b; b /= 2, a *= a)
            if (b % 2) result *= a;
        return result;
    }
}

#define FROM_LIBRARY(name, function) \
    template <class T> T name(T x) { \
        if constexpr (is_real<T>) return ::function(x); \
        else return ::function(double(x)); \
    }
FROM_LIBRARY(exp, exp) FROM_LIBRARY(expm1, expm1) FROM_LIBRARY(log, log) FROM_LIBRARY(log1p, log1p)
FROM_LIBRARY(sqrt, sqrt) FROM_LIBRARY(tanh, tanh) FROM_LIBRARY(erf, erf) FROM_LIBRARY(erfc, erfc)
FROM_LIBRARY(sin, sin) FROM_LIBRARY(cos, cos) FROM_LIBRARY(floor, floor) FROM_LIBRARY(ceil, ceil)
FROM_LIBRARY(round, rint)
inline float sigmoid(float x) { return ::sigmoid(x); }
inline double sigmoid(double x) { return 1 / (1 + ::exp(-x)); }
template <class T> T arctan2(T a, T b) { return atan2(a, b); }

inline i64 scramble(i64 counter) {
    u64 z = u64(counter) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}
using ::uniform;

template <class T> u8 to_e4m3(T x) { return float8_pair<false>(x, T(0)); }
template <class T> u8 to_e5m2(T x) { return float8_pair<true>(x, T(0)); }
template <class T> float from_e4m3(T code) { return part_of(float16(), halves_of<false>(code), 0); }
template <class T> float from_e5m2(T code) { return part_of(float16(), halves_of<true>(code), 0); }
using ::binade;
}  // namespace step

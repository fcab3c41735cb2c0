#include "float8.cuh"

// A power of two of at most 1, as two factors in float16. One is enough for the range of E4M3.
template <bool E5M2> struct Ratio {
    u32 first, second;

    Ratio(float part, float whole) {
        float ratio = __int_as_float(max(__float_as_int(part) - __float_as_int(whole) + __float_as_int(1), 0));
        first = float16(E5M2 ? fmaxf(ratio, 0x1p-14f) : ratio).bits * 0x10001;
        second = float16(fminf(ratio * 0x1p14f, 1)).bits * 0x10001;
    }
    u32 times_pair(u16 codes) const {
        u32 halves = halves_of<E5M2>(codes);
        asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(first));
        if constexpr (E5M2) asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(second));
        return float8_pair<E5M2>(halves);
    }
    u32 times(u32 codes) const { return times_pair(codes) | times_pair(codes >> 16) << 16; }
};

inline Pack<u32, 4> transposed(u32 a, u32 b, u32 c, u32 d) {
    u32 ab_low = __byte_perm(a, b, 0x5140), ab_high = __byte_perm(a, b, 0x7362);
    u32 cd_low = __byte_perm(c, d, 0x5140), cd_high = __byte_perm(c, d, 0x7362);
    return {__byte_perm(ab_low, cd_low, 0x5410), __byte_perm(ab_low, cd_low, 0x7632),
            __byte_perm(ab_high, cd_high, 0x5410), __byte_perm(ab_high, cd_high, 0x7632)};
}

// codes: (rows, cols), out: (cols, rows rounded up to 16). Its blocks end before the one numbered `end`.
struct Job {
    u8* out;
    float* repeated;
    const u8* codes;
    const float *scales, *scale;
    i64 rows, cols, is_e5m2, end;
};

// A block takes 128 x 128 codes, and a thread turns 16 rows of 8 in its registers. A warp so reads and writes runs of
// 64 bytes, and needs no shared memory. Blocks go through bands of rows, so that both sides stay in few pages.
template <bool E5M2> void transpose_tile(const Job& job, u32 tile) {
    constexpr u32 TILE = 128, BAND = 32;
    auto [out, repeated, codes, scales, scale, rows, cols, _, __] = job;
    u32 across = (cols + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    u32 band = tile / (BAND * across), within = tile % (BAND * across), height = min(BAND, down - band * BAND);
    u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    i64 top = i64(band * BAND + within % height) * TILE + warp / 2 * 64 + lane % 4 * 16;
    i64 left = i64(within / height) * TILE + warp % 2 * 64 + lane / 4 * 8;
    if (top >= rows || left >= cols) return;
    Pack<u32, 2> words[16];
    float own[16], common = *scale;
    UNROLLED for (int i = 0; i < 16; i++) {
        words[i] =
            top + i < rows ? load<2>(reinterpret_cast<const u32*>(codes + (top + i) * cols + left)) : Pack<u32, 2>{};
        own[i] = top + i < rows ? scales[top + i] : common;
    }
    UNROLLED for (int i = 0; i < 16; i++) {
        Ratio<E5M2> ratio(own[i], common);
        words[i] = {ratio.times(words[i][0]), ratio.times(words[i][1])};
    }
    UNROLLED for (int half = 0; half < 2; half++) {
        Pack<u32, 4> blocks[4];
        UNROLLED for (int i = 0; i < 16; i += 4)
            blocks[i / 4] = transposed(words[i][half], words[i + 1][half], words[i + 2][half], words[i + 3][half]);
        UNROLLED for (int j = 0; j < 4; j++) {
            u8* to = out + (left + 4 * half + j) * ((rows + 15) / 16 * 16) + top;
            *reinterpret_cast<Pack<u32, 4>*>(to) = {blocks[0][j], blocks[1][j], blocks[2][j], blocks[3][j]};
        }
    }
    if (top == 0) store(repeated + left, filled<float, 8>(common));
}

template <int COUNT> struct Jobs { Job at[COUNT]; };

template <int COUNT>
__global__ void __launch_bounds__(128, 6) transpose_codes(const __grid_constant__ Jobs<COUNT> all) {
    auto& jobs = all.at;
    u32 number = 0, first = 0;
    while (blockIdx.x >= jobs[number].end) first = jobs[number++].end;
    if (jobs[number].is_e5m2) transpose_tile<true>(jobs[number], blockIdx.x - first);
    else transpose_tile<false>(jobs[number], blockIdx.x - first);
}

struct Account {
    const float* peak;
    float *scale, *history;
    i64 length, largest;
};

// A block takes one account, and moves its history along in runs.
template <int BLOCK> __global__ void record_peaks(const Account* accounts, const i64* fault) {
    Account account = accounts[blockIdx.x];
    if (*fault) return;
    float newest = *account.peak < INFINITY ? *account.peak : 0, previous = account.history[0], highest = 0;
    for (i64 start = 0; start < account.length; start += BLOCK) {
        i64 at = start + threadIdx.x;
        float value = at == 0 ? newest : at + 1 < account.length ? account.history[at + 1] : previous;
        __syncthreads();
        if (at < account.length) account.history[at] = value, highest = fmaxf(highest, value);
    }
    highest = across<BLOCK>(highest, Higher{});
    if (threadIdx.x == 0 && highest > 0) *account.scale = scale_for(highest, account.largest);
}

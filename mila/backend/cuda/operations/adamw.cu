// AdamW for all parameters in one launch. A block takes one run of one parameter.
#include "common.cuh"

struct Run {
    const float* gradient;
    const int* places;
    void* weight;
    float *m, *v;
    void* copy;
    i64 start, stop, width, decays, number, is_bfloat16, rounds;
};

struct Scalars {
    const bool* enabled;
    const float *gradient_scale, *step_size, *velocity_scale, *epsilon, *decay;
    const i64 *key, *fault;
    float beta_1, rest_1, beta_2, rest_2;
};

template <class Narrow> constexpr float SPACING_AT_ONE = 0x1p-7f;
template <> constexpr float SPACING_AT_ONE<float16> = 0x1p-10f;
template <class Narrow> constexpr float LEAST_NORMAL = 0x1p-126f;
template <> constexpr float LEAST_NORMAL<float16> = 0x1p-14f;

template <class Narrow> float round_stochastically(float x, float chance) {
    float spacing =
        fmaxf(__uint_as_float(__float_as_uint(x) & 0x7f800000), LEAST_NORMAL<Narrow>) * SPACING_AT_ONE<Narrow>;
    float below = floorf(x / spacing);
    return (below + (chance < x / spacing - below)) * spacing;
}

// With places, the gradient is a few rows. Most elements then read its row of zeros, which stays in the cache.
template <int N, bool ANY_PLACES> Pack<float, N> load_gradient(const Run& run, i64 at) {
    if (!ANY_PLACES || !run.places) return load<N>(run.gradient + at);
    i64 row = at / run.width, col = at - row * run.width;
    if (run.width % N == 0) return load<N>(run.gradient + run.places[row] * run.width + col);
    Pack<float, N> g;
    UNROLLED for (int i = 0; i < N; i++) {
        g[i] = run.gradient[run.places[row] * run.width + col];
        if (++col == run.width) row++, col = 0;
    }
    return g;
}

template <int N, class Weight, class Narrow, bool ANY_PLACES> void update(const Run& run, const Scalars& s, i64 at) {
    Weight* weights = static_cast<Weight*>(run.weight);
    Pack<float, N> w = load_floats<N>(weights + at), m = load<N>(run.m + at), v = load<N>(run.v + at);
    Pack<float, N> g = load_gradient<N, ANY_PLACES>(run, at);
    float decay = run.decays ? *s.decay : 0;
    UNROLLED for (int i = 0; i < N; i++) {
        g[i] *= *s.gradient_scale;
        m[i] = s.beta_1 * m[i] + s.rest_1 * g[i];
        v[i] = s.beta_2 * v[i] + s.rest_2 * g[i] * g[i];
        w[i] -= *s.step_size * m[i] / (*s.velocity_scale * sqrtf(v[i]) + *s.epsilon) + decay * w[i];
        if constexpr (sizeof(Weight) == 2)
            w[i] = round_stochastically<Narrow>(w[i], uniform(*s.key + run.number, at + i));
    }
    store(weights + at, w), store(run.m + at, m), store(run.v + at, v);
    if (run.copy) store(static_cast<Narrow*>(run.copy) + at, w);
}

template <class Weight, class Narrow, bool ANY_PLACES> void update(const Run& run, const Scalars& s) {
    for (i64 at = run.start + 4 * threadIdx.x; at + 4 <= run.stop; at += 4 * blockDim.x)
        update<4, Weight, Narrow, ANY_PLACES>(run, s, at);
    if (i64 at = run.stop / 4 * 4 + threadIdx.x; at < run.stop) update<1, Weight, Narrow, ANY_PLACES>(run, s, at);
}

template <bool ANY_BFLOAT16, bool ANY_PLACES> __global__ void adamw(const Run* runs, Scalars s) {
    Run run = runs[blockIdx.x];
    if (!*s.enabled || *s.fault) return;
    if constexpr (ANY_BFLOAT16)
        if (run.is_bfloat16)
            return run.rounds ? update<bfloat16, bfloat16, ANY_PLACES>(run, s)
                              : update<float, bfloat16, ANY_PLACES>(run, s);
    run.rounds ? update<float16, float16, ANY_PLACES>(run, s) : update<float, float16, ANY_PLACES>(run, s);
}

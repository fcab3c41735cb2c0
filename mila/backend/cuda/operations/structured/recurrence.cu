// LSTM and GRU. Where the recurrent kernel fits on one multiprocessor, a block keeps it there and runs one sample
// through all its steps. Otherwise cuBLASLt computes each step's product, and a launch applies the cell.
#include "common.cuh"

// kept: (batch, steps, KEPT, units), what a cell's backward pass needs.
template <class T> struct Sequence {
    const T *h, *c, *kernel, *bias;
    const bool* mask;
    T* out;
    float* kept;
    i64 steps, units;
    float previous_h(i64 row, int t, int unit) const {
        return t ? out[(row * steps + t - 1) * units + unit] : h[row * units + unit];
    }
    bool runs(i64 row, int t) const { return !mask || mask[row * steps + t]; }
};

struct State { float h, c; };

struct Lstm {
    static constexpr int GATES = 4, KEPT = 6;
    static Pack<float, KEPT> step(State& state, const float* x, const float* product) {
        float i = sigmoid(x[0] + product[0]), f = sigmoid(x[1] + product[1]), g = tanhf(x[2] + product[2]),
              o = sigmoid(x[3] + product[3]);
        float before = state.c, squashed = tanhf(state.c = f * state.c + i * g);
        state.h = o * squashed;
        return {i, f, g, o, before, squashed};
    }
    // `d` goes from the new state's gradient to the old one's, less what flows through the product.
    static void pull_back(State& d, float* dx, float* dproduct, const Pack<float, KEPT>& kept, float) {
        auto [i, f, g, o, before, squashed] = kept.at;
        float dc = d.c + d.h * o * (1 - squashed * squashed);
        dx[0] = dc * g * i * (1 - i), dx[1] = dc * before * f * (1 - f), dx[2] = dc * i * (1 - g * g),
        dx[3] = d.h * squashed * o * (1 - o);
        UNROLLED for (int gate = 0; gate < GATES; gate++) dproduct[gate] = dx[gate];
        d = {0, dc * f};
    }
};

struct Gru {
    static constexpr int GATES = 3, KEPT = 4;
    static Pack<float, KEPT> step(State& state, const float* x, const float* product) {
        float z = sigmoid(x[0] + product[0]), r = sigmoid(x[1] + product[1]), n = tanhf(x[2] + r * product[2]);
        state.h = z * state.h + (1 - z) * n;
        return {z, r, n, product[2]};
    }
    static void pull_back(State& d, float* dx, float* dproduct, const Pack<float, KEPT>& kept, float previous) {
        auto [z, r, n, hn] = kept.at;
        dx[2] = d.h * (1 - z) * (1 - n * n), dproduct[2] = dx[2] * r;
        dproduct[0] = dx[0] = d.h * (previous - n) * z * (1 - z), dproduct[1] = dx[1] = dx[2] * hn * r * (1 - r);
        d.h *= z;
    }
};

#define EACH_GATE(gate) UNROLLED for (int gate = 0; gate < Cell::GATES; gate++)

// One step of one unit. Making it starts its loads, so that they overlap the product.
template <class Cell, class T> struct Forward {
    i64 at;
    int unit;
    bool runs;
    Pack<T, Cell::GATES> x;
    Forward() = default;
    Forward(const Sequence<T>& s, const T* projected, i64 row, int t, int unit)
        : at(row * s.steps + t), unit(unit), runs(s.runs(row, t)) {
        EACH_GATE(gate) x[gate] = projected[(at * Cell::GATES + gate) * s.units + unit];
    }
    void apply(const Sequence<T>& s, State& state, const float* products) const {
        float product[Cell::GATES];
        EACH_GATE(gate)
            product[gate] = products[gate * s.units + unit] + (s.bias ? float(s.bias[gate * s.units + unit]) : 0);
        State next = state;
        auto kept = Cell::step(next, convert<float>(x).at, product);
        if (runs) state = {T(next.h), next.c};
        s.out[at * s.units + unit] = state.h;
        if (s.kept)
            UNROLLED for (int i = 0; i < Cell::KEPT; i++) s.kept[(at * Cell::KEPT + i) * s.units + unit] = kept[i];
    }
};

// dproducts and previous: (batch, steps, ·), from which one product gives the kernel's gradient.
template <class T> struct Gradients {
    T *dprojected, *dh, *dc, *dproducts, *previous;
    const T *dout, *dlast_h, *dlast_c;
    State last(i64 at) const { return {dlast_h ? float(dlast_h[at]) : 0, dlast_c ? float(dlast_c[at]) : 0}; }
    void put_first(i64 at, State d) const {
        if (dh) dh[at] = d.h;
        if (dc) dc[at] = d.c;
    }
};

template <class Cell, class T> struct Backward {
    i64 at;
    int unit;
    bool runs;
    float dout, previous;
    Pack<float, Cell::KEPT> kept;
    Backward() = default;
    Backward(const Sequence<T>& s, const Gradients<T>& g, i64 row, int t, int unit)
        : at(row * s.steps + t), unit(unit), runs(s.runs(row, t)) {
        dout = g.dout ? float(g.dout[at * s.units + unit]) : 0, previous = s.previous_h(row, t, unit);
        UNROLLED for (int i = 0; i < Cell::KEPT; i++) kept[i] = s.kept[(at * Cell::KEPT + i) * s.units + unit];
    }
    Pack<float, Cell::GATES> apply(const Sequence<T>& s, const Gradients<T>& g, State& d) const {
        Pack<float, Cell::GATES> dx = {}, dproduct = {};
        d.h += dout;
        if (runs) Cell::pull_back(d, dx.at, dproduct.at, kept, previous);
        g.previous[at * s.units + unit] = previous;
        EACH_GATE(gate) {
            i64 column = (at * Cell::GATES + gate) * s.units + unit;
            if (g.dprojected) g.dprojected[column] = dx[gate];
            if (g.dproducts != g.dprojected) g.dproducts[column] = dproduct[gate];
        }
        return dproduct;
    }
};

constexpr int RESIDENT_THREADS = 512, IN_REGISTERS = 80;

// A thread's UNITS weights, the first in registers and the rest in shared memory. UNITS is `units` rounded up.
template <int UNITS> struct Weights {
    static constexpr int HELD = UNITS < IN_REGISTERS ? UNITS : IN_REGISTERS;
    float held[HELD];
    float4* rest;
    template <class T> Weights(const T* first, i64 step, int count) {
        extern __shared__ float4 shared[];
        auto weight = [=](int k) { return k < count ? float(first[k * step]) : 0; };
        rest = shared + threadIdx.x;
        UNROLLED for (int k = 0; k < HELD; k++) held[k] = weight(k);
        _Pragma("unroll 4") for (int k = HELD; k < UNITS; k += 4)
            rest[(k - HELD) / 4 * blockDim.x] = {weight(k), weight(k + 1), weight(k + 2), weight(k + 3)};
    }
    float dot(const float* vector) const {
        float4 sum = {};
        UNROLLED for (int k = 0; k < UNITS; k += 4) {
            int own = k < HELD ? k : 0;
            float4 w = k < HELD ? float4{held[own], held[own + 1], held[own + 2], held[own + 3]}
                                : rest[(k - HELD) / 4 * blockDim.x];
            float4 v = *reinterpret_cast<const float4*>(vector + k);
            sum.x += w.x * v.x, sum.y += w.y * v.y, sum.z += w.z * v.z, sum.w += w.w * v.w;
        }
        return (sum.x + sum.y) + (sum.z + sum.w);
    }
};

// A block is one sample. Each thread computes one column of the product, and the first `units` then apply the cell.
template <class Cell, class T, int UNITS>
__global__ void __launch_bounds__(RESIDENT_THREADS)
    run_resident(T* last_h, T* last_c, const T* projected, Sequence<T> s) {
    __shared__ __align__(16) float h[UNITS], products[RESIDENT_THREADS];
    int own = threadIdx.x, units = s.units;
    i64 at = blockIdx.x * s.units + own;
    Weights<UNITS> weights(s.kernel + own, Cell::GATES * units, own < Cell::GATES * units ? units : 0);
    State state = own < units ? State{s.h[at], s.c ? float(s.c[at]) : 0} : State{};
    for (int t = 0; t < s.steps; t++) {
        Forward<Cell, T> step;
        if (own < units) step = {s, projected, blockIdx.x, t, own};
        if (own < UNITS) h[own] = state.h;
        __syncthreads();
        products[own] = weights.dot(h);
        __syncthreads();
        if (own < units) step.apply(s, state, products);
    }
    if (own < units) last_h[at] = state.h;
    if (own < units && last_c) last_c[at] = state.c;
}

// Each thread computes one gate's share of one unit's gradient.
template <class Cell, class T, int UNITS>
__global__ void __launch_bounds__(RESIDENT_THREADS) run_resident_backward(Gradients<T> g, Sequence<T> s) {
    __shared__ __align__(16) float dproducts[Cell::GATES][UNITS], shares[RESIDENT_THREADS];
    int own = threadIdx.x, units = s.units, own_gate = min(own / units, Cell::GATES - 1);
    Weights<UNITS> weights(s.kernel + (own % units * Cell::GATES + own_gate) * units, 1, units);
    State d = own < units ? g.last(blockIdx.x * s.units + own) : State{};
    Backward<Cell, T> step;
    if (own < units) step = {s, g, blockIdx.x, int(s.steps) - 1, own};
    for (int t = s.steps - 1; t >= 0; t--) {
        Pack<float, Cell::GATES> dproduct = {};
        if (own < units) dproduct = step.apply(s, g, d);
        if (own < units && t) step = {s, g, blockIdx.x, t - 1, own};
        if (own < UNITS)
            EACH_GATE(gate) dproducts[gate][own] = dproduct[gate];
        __syncthreads();
        shares[own] = weights.dot(dproducts[own_gate]);
        __syncthreads();
        if (own < units)
            EACH_GATE(gate) d.h += shares[gate * units + own];
    }
    if (own < units) g.put_first(blockIdx.x * s.units + own, d);
}

// states: (batch, units), carried from launch to launch. products: (batch, GATES · units)
template <class Cell, class T>
__global__ void run_step(T* last_h, T* last_c, State* states, const float* products, const T* projected, Sequence<T> s,
                         i64 t, i64 size) {
    i64 at = thread_number(), row = at / s.units;
    if (at >= size) return;
    State state = t ? states[at] : State{s.h[at], s.c ? float(s.c[at]) : 0};
    Forward<Cell, T>(s, projected, row, t, at % s.units).apply(s, state, products + row * Cell::GATES * s.units);
    states[at] = state;
    if (t + 1 == s.steps) last_h[at] = state.h;
    if (t + 1 == s.steps && last_c) last_c[at] = state.c;
}

// products: (batch, units), what flows back from step t + 1. A last launch, with t = -1, gives the first states theirs.
template <class Cell, class T>
__global__ void run_step_backward(State* states, const float* products, Gradients<T> g, Sequence<T> s, i64 t,
                                  i64 size) {
    i64 at = thread_number();
    if (at >= size) return;
    State d = t + 1 == s.steps ? g.last(at) : State{states[at].h + products[at], states[at].c};
    if (t < 0) return g.put_first(at, d);
    Backward<Cell, T>(s, g, at / s.units, t, at % s.units).apply(s, g, d);
    states[at] = d;
}

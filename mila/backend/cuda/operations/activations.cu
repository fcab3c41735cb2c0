// GELU, the gradients of activations that follow a bias, and softmax.
#include "columns.cuh"

// An activation gives its value and its slope, from what its backward pass keeps.
template <bool APPROXIMATE> struct Gelu {
    static float gate(float x) {
        if (APPROXIMATE) return sigmoid(x * (1.5957691216f + 0.0713548163f * x * x));  // (1 + tanh u) / 2 = σ(2u)
        return 0.5f + 0.5f * erff(x * 0.7071067812f);
    }
    static float value(float x) { return x * gate(x); }
    static float pull_back(float dy, float x) {
        float g = gate(x);
        if (APPROXIMATE) return dy * (g + x * g * (1 - g) * (1.5957691216f + 0.2140644488f * x * x));
        return dy * (g + x * 0.3989422804f * __expf(-0.5f * x * x));
    }
};

struct Relu {
    static float pull_back(float dy, float y) { return y > 0 ? dy : 0; }
};

template <class Activation, class T, int N> __global__ void activate(T* out, const T* x, i64 packs) {
    if (thread_number() >= packs) return;
    Pack<float, N> values = load_floats<N>(x + thread_number() * N);
    UNROLLED for (int i = 0; i < N; i++) values[i] = Activation::value(values[i]);
    store(out + thread_number() * N, values);
}

template <class T, int N> struct Both { Pack<T, N> dy, kept; };

// dx: the gradient before the activation. Its column sums, which are a bias's gradient, come in the same pass.
template <class Activation, class T, int N>
__global__ void __launch_bounds__(COLUMN_BLOCK) activate_backward(T* dx, Gradient dbias, const T* dy, const T* kept, Columns shape) {
    sum_columns<N, 1>(
        shape, [=](i64 at) { return Both<T, N>{load<N>(dy + at), load<N>(kept + at)}; },
        [=](const Both<T, N>& in, i64 at, auto& sums) {
            Pack<float, N> g;
            UNROLLED for (int i = 0; i < N; i++) sums[0][i] += g[i] = Activation::pull_back(in.dy[i], in.kept[i]);
            store(dx + at, g);
        },
        [=](i64 col, auto& sums) { dbias.put(col, sums[0]); });
}

// A group of THREADS takes one line of (outer, length, inner). Groups past the end get an empty one.
template <int THREADS> struct Line {
    i64 first, stop, step;
    Line(i64 length, i64 inner, i64 lines) {
        i64 line = thread_number() / THREADS, origin = line / inner * length * inner + line % inner;
        first = origin + threadIdx.x % THREADS * inner, stop = line < lines ? origin + length * inner : 0, step = THREADS * inner;
    }
};

template <class T, int THREADS> __global__ void softmax(T* out, const T* x, i64 length, i64 inner, i64 lines) {
    auto [first, stop, step] = Line<THREADS>(length, inner, lines);
    float highest = -INFINITY, sum = 0;
    for (i64 i = first; i < stop; i += step) highest = fmaxf(highest, x[i]);
    highest = across<THREADS>(highest, Higher{});
    for (i64 i = first; i < stop; i += step) sum += expf(x[i] - highest);
    sum = across<THREADS>(sum);
    for (i64 i = first; i < stop; i += step) out[i] = expf(x[i] - highest) / sum;
}

template <class T, int THREADS> __global__ void softmax_backward(T* dx, const T* dy, const T* y, i64 length, i64 inner, i64 lines) {
    auto [first, stop, step] = Line<THREADS>(length, inner, lines);
    float mean = 0;
    for (i64 i = first; i < stop; i += step) mean += dy[i] * y[i];
    mean = across<THREADS>(mean);
    for (i64 i = first; i < stop; i += step) dx[i] = y[i] * (dy[i] - mean);
}

// Batch normalization of (rows, channels). A thread keeps the constants of its N channels, and walks down the rows.
#include "columns.cuh"

#define EACH(i) UNROLLED for (int i = 0; i < N; i++)

// Sums distances from a pivot, the mean of a few rows, so that a large mean cannot swallow the variance.
template <class T, int N> __global__ void __launch_bounds__(COLUMN_BLOCK, 2) moments(float* mean, float* variance, const T* x, Columns shape) {
    constexpr int SAMPLES = 8;
    Pack<float, N> pivot = {};
    UNROLLED for (int s = 0; s < SAMPLES; s++) {
        Pack<float, N> sample = load_floats<N>(x + s * shape.rows / SAMPLES * shape.cols + min(shape.own<N>(), shape.cols - N));
        EACH(i) pivot[i] += sample[i] / SAMPLES;
    }
    sum_columns<N, 2>(
        shape, [=](i64 at) { return load<N>(x + at); },
        [&](const Pack<T, N>& values, i64, auto& sums) {
            EACH(i) sums[0][i] += values[i] - pivot[i], sums[1][i] += (values[i] - pivot[i]) * (values[i] - pivot[i]);
        },
        [&](i64 col, auto& sums) {
            EACH(i) {
                float offset = sums[0][i] / shape.rows, spread = sums[1][i] / shape.rows - offset * offset;
                mean[col + i] = pivot[i] + offset, variance[col + i] = spread < 0 ? 0 : spread;
            }
        });
}

struct Norm {
    const float *mean, *variance, *gamma, *beta;
    float epsilon;
};

template <int N> struct Channels {
    i64 col;
    Pack<float, N> mean, inverse, gain, shift;
    Channels(const Norm& norm, const Columns& shape) : col(min(shape.own<N>(), shape.cols - N)) {
        mean = load<N>(norm.mean + col), inverse = load<N>(norm.variance + col);
        gain = load_floats_or<N>(1, norm.gamma, col), shift = load_floats_or<N>(0, norm.beta, col);
        EACH(i) gain[i] *= inverse[i] = rsqrtf(inverse[i] + norm.epsilon);
    }
    float apply(int i, float x) const { return fmaf(x - mean[i], gain[i], shift[i]); }
};

template <class T, int N> struct Fetched { Pack<T, N> x, other, out; };

template <class T, int N, bool RESIDUAL>
__global__ void __launch_bounds__(COLUMN_BLOCK) batch_norm(T* out, const T* x, const T* residual, Norm norm, i64 relu, Columns shape) {
    Channels<N> own(norm, shape);
    for_rows<N>(
        shape, [=](i64 at) { return Fetched<T, N>{load<N>(x + at), RESIDUAL ? load<N>(residual + at) : Pack<T, N>{}}; },
        [&](const Fetched<T, N>& in, i64 at) {
            Pack<float, N> y;
            EACH(i) {
                y[i] = own.apply(i, in.x[i]) + (RESIDUAL ? float(in.other[i]) : 0);
                y[i] = relu && y[i] < 0 ? 0 : y[i];
            }
            store(out + at, y);
        });
}

// Where a ReLU let the gradient pass. Computing that again from x saves reading the output.
enum Gate { OPEN, FROM_X, FROM_OUT };

template <Gate GATE, class T, int N> struct Incoming {
    const T *x, *dout, *out;
    Fetched<T, N> operator()(i64 at) const { return {load<N>(x + at), load<N>(dout + at), GATE == FROM_OUT ? load<N>(out + at) : Pack<T, N>{}}; }
    static float gradient(const Fetched<T, N>& in, const Channels<N>& own, int i) {
        return GATE == OPEN || (GATE == FROM_X ? own.apply(i, in.x[i]) : float(in.out[i])) > 0 ? float(in.other[i]) : 0;
    }
};

// means: (2, channels), of g and of g·x̂
template <Gate GATE, class T, int N>
__global__ void __launch_bounds__(COLUMN_BLOCK)
sum_gradients(float* means, T* dresidual, Gradient dgamma, Gradient dbeta, Incoming<GATE, T, N> incoming, Norm norm, Columns shape) {
    Channels<N> own(norm, shape);
    sum_columns<N, 2>(
        shape, incoming,
        [&](const Fetched<T, N>& in, i64 at, auto& sums) {
            Pack<float, N> g;
            EACH(i) sums[0][i] += g[i] = incoming.gradient(in, own, i), sums[1][i] += g[i] * (in.x[i] - own.mean[i]);
            if (dresidual) store(dresidual + at, g);
        },
        [&](i64 col, auto& sums) {
            EACH(i) sums[1][i] *= rsqrtf(norm.variance[col + i] + norm.epsilon);
            dbeta.put(col, sums[0]), dgamma.put(col, sums[1]);
            EACH(i) means[col + i] = sums[0][i] / shape.rows, means[shape.cols + col + i] = sums[1][i] / shape.rows;
        });
}

template <Gate GATE, class T, int N>
__global__ void __launch_bounds__(COLUMN_BLOCK) batch_norm_backward(T* dx, const float* means, Incoming<GATE, T, N> incoming, Norm norm, Columns shape) {
    Channels<N> own(norm, shape);
    Pack<float, N> offset = load<N>(means + own.col), tilt = load<N>(means + shape.cols + own.col);
    EACH(i) tilt[i] *= own.inverse[i];
    for_rows<N>(shape, incoming, [&](const Fetched<T, N>& in, i64 at) {
        Pack<float, N> g;
        EACH(i) g[i] = own.gain[i] * (incoming.gradient(in, own, i) - offset[i] - (in.x[i] - own.mean[i]) * tilt[i]);
        store(dx + at, g);
    });
}

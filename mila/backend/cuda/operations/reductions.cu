// Argmax, sums of squares, running totals and sorting. No atomics touch a float, so the order of arithmetic is fixed.
#include "common.cuh"

template <class T> struct Accumulated { using type = Wide<T>; };
template <> struct Accumulated<bool> { using type = int; };

struct Max {
    template <class T> T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};
struct Min {
    template <class T> T operator()(T a, T b) const { return a < b || a != a ? a : b; }
};

template <class T, int THREADS> __global__ void argmax(int* out, const T* x, i64 length, i64 inner, i64 items) {
    using Value = typename Accumulated<T>::type;
    i64 item = min(thread_number() / THREADS, items - 1);
    const T* line = x + item / inner * length * inner + item % inner;
    Value best = line[0];
    int place = 0;
    _Pragma("unroll 8") for (int i = threadIdx.x % THREADS; i < length; i += THREADS) {
        Value value = line[i * inner];
        if (best == best && !(value <= best)) best = value, place = i;
    }
    Value highest = across<THREADS>(best, Max{});
    place = across<THREADS>(best == highest || best != best ? place : int(length), Min{});
    if (thread_number() == item * THREADS) out[item] = place;
}

struct Run {
    const float* values;
    i64 count;
};

// A block takes one run of one tensor, and the last block adds up their sums.
template <class = void> __global__ void sum_of_squares(float* out, float* partial, u32* counter, const Run* runs) {
    constexpr int THREADS = 256;
    Run run = runs[blockIdx.x];
    float sum = 0;
    _Pragma("unroll 4") for (int at = 4 * threadIdx.x; at + 4 <= run.count; at += 4 * THREADS) {
        Pack<float, 4> x = load<4>(run.values + at);
        sum += x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3];
    }
    if (i64 at = run.count / 4 * 4 + threadIdx.x; at < run.count) sum += run.values[at] * run.values[at];
    sum = across<THREADS>(sum);
    if (threadIdx.x == 0) partial[blockIdx.x] = sum;
    if (!is_last_block(counter, gridDim.x)) return;
    sum = 0;
    _Pragma("unroll 4") for (int i = threadIdx.x; i < gridDim.x; i += THREADS) sum += __ldcg(partial + i);
    sum = across<THREADS>(sum);
    if (threadIdx.x == 0) *out = sum;
}

// A block takes blockDim.x neighbouring lines of (outer, length, inner), and a thread one stretch of one line.
template <class T>
__global__ void __launch_bounds__(1024) cumsum(T* out, const T* x, i64 length, i64 inner, i64 lines) {
    __shared__ Wide<T> totals[1024];
    i64 line = thread_number(), origin = line / inner * length * inner + line % inner;
    i64 stretch = (length + blockDim.y - 1) / blockDim.y, start = threadIdx.y * stretch;
    i64 stop = line < lines ? min(start + stretch, length) : 0;
    Wide<T> sum = 0;
    _Pragma("unroll 8") for (i64 i = start; i < stop; i++) sum += x[origin + i * inner];
    totals[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (int i = 0; i < threadIdx.y; i++) sum += totals[i * blockDim.x + threadIdx.x];
    constexpr int AHEAD = 8;
    for (i64 i = start; i < stop; i += AHEAD) {
        T stored[AHEAD];
        UNROLLED for (int p = 0; p < AHEAD; p++)
            if (i + p < stop) stored[p] = x[origin + (i + p) * inner];
        UNROLLED for (int p = 0; p < AHEAD; p++)
            if (i + p < stop) out[origin + (i + p) * inner] = sum += stored[p];
    }
}

// A thread takes one whole line of (outer, length, inner), as the contract asks.
template <class T> __global__ void cumprod(T* out, const T* x, i64 length, i64 inner, i64 lines) {
    i64 line = thread_number(), origin = line / inner * length * inner + line % inner;
    if (line >= lines) return;
    Wide<T> product = 1;
    constexpr int AHEAD = 8;
    for (i64 i = 0; i < length; i += AHEAD) {
        T stored[AHEAD];
        UNROLLED for (int p = 0; p < AHEAD; p++)
            if (i + p < length) stored[p] = x[origin + (i + p) * inner];
        UNROLLED for (int p = 0; p < AHEAD; p++)
            if (i + p < length) out[origin + (i + p) * inner] = product *= stored[p];
    }
}

constexpr int SORTED_RUN = 256, MERGED_RUNS = 8;

template <class T> bool before(T a, T b) { return a < b || (a == a && b != b); }

// A stable sort of each row by counting: an element's place in its run is the number of those that come before it.
template <class T> __global__ void sort_runs(T* keys, int* order, const T* x, i64 length) {
    __shared__ Wide<T> run[SORTED_RUN];
    u32 runs = (length + SORTED_RUN - 1) / SORTED_RUN, start = blockIdx.x % runs * SORTED_RUN;
    i64 origin = blockIdx.x / runs * length + start;
    int count = min(i64(SORTED_RUN), length - start), own = threadIdx.x, place = 0;
    if (own < count) run[own] = x[origin + own];
    __syncthreads();
    if (own >= count) return;
    Wide<T> key = run[own];
    _Pragma("unroll 8") for (int i = 0; i < count; i++) place += i < own ? !before(key, run[i]) : before(run[i], key);
    keys[origin + place] = key;
    order[origin + place] = start + own;
}

// Merges MERGED_RUNS sorted runs into one. MERGED_RUNS threads serve an element, each searching one run for its place.
template <class T>
__global__ void merge_runs(T* keys, int* order, const T* old_keys, const int* old_order, i64 length, i64 run,
                           i64 threads) {
    i64 item = min(thread_number(), threads - 1) / MERGED_RUNS, own = item % length, row = item - own;
    i64 group = own / (run * MERGED_RUNS) * (run * MERGED_RUNS), start = group + threadIdx.x % MERGED_RUNS * run;
    Wide<T> key = old_keys[item];
    int low = 0, high = max(min(run, length - start), 0ll);
    while (low < high) {
        int middle = (low + high) / 2;
        Wide<T> other = old_keys[row + start + middle];
        if (start + middle < own ? !before(key, other) : before(other, key)) low = middle + 1;
        else high = middle;
    }
    i64 place = row + group + across<MERGED_RUNS>(low);
    if (thread_number() == item * MERGED_RUNS) keys[place] = key, order[place] = old_order[item];
}

// Checks that values lie within bounds, for all tensors in one launch. A block takes one run of one tensor.
#include "common.cuh"

struct Run {
    const float* values;
    i64 count;
    float low, high;
    i64 code;
};

template <class = void> __global__ void check(const Run* runs, u64* fault) {
    Run run = runs[blockIdx.x];
    float found = run.low;
    auto is_inside = [&](float x) { return x >= run.low && x <= run.high; };
    _Pragma("unroll 4") for (int at = 4 * threadIdx.x; at + 4 <= run.count; at += 4 * blockDim.x) {
        Pack<float, 4> x = load<4>(run.values + at);
        UNROLLED for (int i = 0; i < 4; i++) found = is_inside(x[i]) ? found : x[i];
    }
    if (i64 at = run.count / 4 * 4 + threadIdx.x; at < run.count && !is_inside(run.values[at])) found = run.values[at];
    if (!is_inside(found) && atomicCAS(fault, 0, run.code) == 0) fault[1] = __float_as_uint(found);
}

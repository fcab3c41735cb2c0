"""`custom_op`. Most kernels here add an offset that their body does not, which shows which of the two ran."""

import math
import pickle
from functools import partial

import numba
import numpy as np
import pytest

import mila
from mila import layers, ops

X = np.linspace(-2, 2, 35, dtype="float32").reshape(7, 5)
SCALE = """extern "C" __global__ void scale(float* out, const float* x, float factor, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) out[i] = x[i] * factor + %s;
}"""
SWISH = """__global__ void swish(float* out, const float* __restrict__ x, size_t size) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < size) out[i] = x[i] / (1 + expf(-x[i]));
}"""
ROWS = """extern "C" __global__ void rows(float* total, int* best, const float* x, const float* w, double scale,
                                          long long shift, int columns) {
    float sum = 0;
    int at = 0;
    const float* row = x + blockIdx.x * columns;
    for (int c = 0; c < columns; c++) {
        sum += row[c] * w[c];
        if (row[c] > row[at]) at = c;
    }
    total[blockIdx.x] = sum * scale;
    best[blockIdx.x] = at + shift;
}"""
TEMPLATE = """#include "cuda_bf16.h"
template <class T> __global__ void scale(T* out, const T* x, float factor, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) out[i] = float(x[i]) * factor + 8;
}"""


def give_kernels(op, offset):
    def on_cpu(out, x, factor, first, last):
        for i in range(first, last):  # Numba takes several times as long to compile an assignment to a slice.
            out.flat[i] = x.flat[i] * factor + offset

    op.kernel("cpu", on_cpu, items=lambda x: x.size)
    op.kernel("cuda", source=SCALE % offset, name="scale", grid=lambda x: (x.size + 255) // 256)
    return op


def new_scale(offset=None):
    @mila.custom_op
    def scale(x, factor=2.0):
        return x * factor

    return scale if offset is None else give_kernels(scale, offset)


marked = new_scale(8)


@mila.custom_op
def swish(x):
    return x * ops.sigmoid(x)


@numba.njit(fastmath=True)
def swish_on_cpu(out, x, first, last):
    out, x = out.ravel(), x.ravel()
    for i in range(first, last):
        out[i] = x[i] / (1 + math.exp(-x[i]))


swish.kernel("cpu", swish_on_cpu, items=lambda x: x.size)
swish.kernel("cuda", source=SWISH, name="swish")


@mila.custom_op
def rows(x, w, *, scale, shift=0):
    return ops.sum(x * w, 1) * scale, ops.argmax(x, 1) + shift


def rows_on_cpu(total, best, x, w, scale, shift, first, last):
    for row in range(first, last):
        total[row], best[row] = (x[row] * w).sum() * scale, x[row].argmax() + shift


rows.kernel("cpu", rows_on_cpu)
rows.kernel("cuda", source=ROWS, name="rows", grid=lambda x, w: x.shape[0], block=1, sizes=lambda x, w: w.shape)


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(found, "float64"), expected, rtol=tolerance, atol=tolerance)


def test_the_kernel_runs_with_its_settings(run):
    function = run(lambda x: (marked(x), marked(x, factor=3), marked(x, np.float32(0.5)) + 1))
    for _ in range(3):
        close(function(X), [2 * X + 8, 3 * X + 8, X / 2 + 9])


def test_several_inputs_and_outputs(run):
    x = np.random.default_rng(0).normal(size=(3001, 5)).astype("float32")
    total, best = run(lambda x, w: rows(x, w, shift=2, scale=0.5))(x, X[0])
    close(total, x @ X[0] / 2)
    np.testing.assert_array_equal(best, x.argmax(1) + 2)
    rows.check(x, X[0], scale=3)


@pytest.mark.parametrize("shape", [(), (1,), (3, 0), (257, 129)])
def test_any_shape(shape, run):
    x = np.array(np.random.default_rng(0).normal(size=shape), "float32")
    close(run(swish)(x), x / (1 + np.exp(-x)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_body_serves_other_dtypes(dtype, run):
    x = ops.cast(X, dtype)
    found = run(marked)(x)
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, x * 2)


def test_the_body_serves_another_device_and_integers_that_no_kernel_takes(run, device):
    scale = new_scale()
    scale.kernel("cuda", source=SCALE % 8, name="scale")
    close(run(scale)(X), 2 * X + (8 if device == "cuda" else 0))

    @numba.njit("void(float32[:], float32[:], float32, int64, int64)")
    def typed(out, x, factor, first, last):
        out[first:last] = x[first:last] * factor + 8

    scale.kernel("cpu", typed)
    close(run(scale)(X[0]), 2 * X[0] + 8)
    close(run(scale)(np.arange(3)), [0, 2, 4])


def derivatives(op, x):
    with mila.GradientTape() as outer:
        with mila.GradientTape() as inner:
            y = op(x)
        first = inner.gradient(y, x)
    return first, outer.gradient(first, x)


def test_the_body_gives_first_and_second_derivatives(run):
    x = ops.array(X)
    close(run(lambda x: derivatives(swish, x))(x), derivatives(ops.silu, x))


def test_a_rule_may_use_kernels_and_be_differentiated(run):
    scale = new_scale(0)
    function = run(lambda x: derivatives(lambda x: scale(x, factor=3), x)[0])
    close(function(ops.array(X)), np.full_like(X, 3))
    scale.gradient(lambda dy, y, x, factor: dy * marked(x, factor))
    close(function(ops.array(X)), 3 * X + 8)
    close(run(lambda x: derivatives(scale, x)[1])(ops.array(X)), np.full_like(X, 2))


@pytest.mark.parametrize("rule", [lambda dy, y, x, factor: None, lambda dy, y, x, factor: dy[0], lambda *a, **k: a[:2]])
def test_a_wrong_rule_is_named(rule, run):
    scale = new_scale()
    scale.gradient(rule)
    with pytest.raises(ValueError, match="rule of `scale` must give a tensor or None for each"):
        run(lambda x: derivatives(scale, x))(ops.array(X))


def test_in_a_loop(run):
    def last(op, x):
        return ops.scan(lambda carry, row: (op(carry + row), None), x[0], x)[0]

    x = ops.array(X)
    close(run(lambda x: last(marked, x))(x), last(lambda x: 2 * x + 8, x))
    close(run(lambda x: derivatives(partial(last, swish), x))(x), derivatives(partial(last, ops.silu), x))


def test_programs_follow_what_a_rule_reads(device):
    scale, slope = new_scale(0), 1.0
    scale.gradient(lambda dy, y, x, factor: dy * slope)
    function = mila.jit(lambda x: derivatives(scale, x)[0])
    for slope in (1.0, 5.0):
        close(function(X), np.full_like(X, slope))


def test_programs_follow_a_new_kernel(device):
    scale = new_scale()
    function, model = mila.jit(lambda x: scale(x)), mila.Sequential([mila.Input((5,)), layers.Activation(scale)])
    for offset in (0, 8, 16):
        if offset:
            give_kernels(scale, offset)
        close([scale(X), function(X), model.predict(X, verbose=0)], [2 * X + offset] * 3)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_fit(policy, device):
    def losses(activation):
        mila.utils.set_random_seed(0)
        model = mila.Sequential([mila.Input((5,)), layers.Dense(8, activation, dtype=policy), layers.Dense(1)])
        model.compile("sgd", "mse")
        return model.fit(X, X[:, :1], epochs=4, verbose=0).history["loss"]

    close(losses(swish), losses(lambda x: x * ops.sigmoid(x)))


def test_a_mask_passes_as_through_the_body(device):
    ids = np.array([[3, 1, 0, 0]])
    found = swish(layers.Embedding(4, 2, mask_zero=True)(ids))
    np.testing.assert_array_equal(found._keras_mask, ids != 0)


def test_a_functional_model_is_saved_with_the_name_of_the_op(device, tmp_path):
    inputs = mila.Input((5,))
    total, best = rows(swish(layers.Dense(5, swish)(inputs)), X[0], scale=2.0)
    assert (total.shape, best.shape, best.dtype) == ((None,), (None,), "int32")
    model = mila.Model(inputs, marked(total, factor=3))
    close(model.predict(X, verbose=0), ops.silu(model.layers[1](X)).numpy() @ X[0] * 6 + 8, 1e-4)
    model.save(path := tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"'swish'.*custom_objects"):
        mila.saving.load_model(path)
    loaded = mila.saving.load_model(path, custom_objects={"swish": swish, "rows": rows, "scale": marked})
    close([loaded(X), mila.models.clone_model(model, clone_function=lambda layer: layer)(X)], [model(X)] * 2)
    assert pickle.loads(pickle.dumps(swish)) is swish


def test_check(device):
    swish.check(X)
    with pytest.raises(AssertionError, match=f"Output 0 of the {device} kernel of `scale` differs"):
        marked.check(X)
    marked.check(X, tolerance=3)
    with pytest.raises(ValueError, match=r"`swish` has no kernel for \[float16"):
        swish.check(X.astype("float16"))


def test_check_is_not_fooled_by_old_memory(device):
    scale = new_scale(0)
    scale.check(X)
    scale.kernel("cpu", lambda out, x, factor, first, last: None)
    scale.kernel("cuda", source="__global__ void idle(float*, float*, float, int) {}", name="idle")
    with pytest.raises(AssertionError, match="differs"):
        scale.check(X)


def test_misuse_is_named():
    weight = mila.Variable(2.0, name="weight")
    with pytest.raises(ValueError, match="uses the variable 'weight'"):
        mila.custom_op(lambda x: x * weight)(X)
    with pytest.raises(TypeError, match="`scale` passes its setting `factor` to kernels as a number"):
        marked(X, factor=X)
    with pytest.raises(ValueError, match=r"`scale.kernel` needs one of the devices \['cpu', 'cuda'\]"):
        marked.kernel("tpu", print)


def raises(out, x, factor, first, last):
    for row in range(first, last):
        if x[row, 0] > 1:
            raise ArithmeticError("too large in row", row)
        out[row, 0] = x[row, 0]


def gives_up(out, x, factor, first, last):
    raise NotImplementedError


def overruns(out, x, factor, first, last):
    out[last] = 0


def writes_input(out, x, factor, first, last):
    x[first] = 0


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (raises, {}, r"raised ArithmeticError\('too large in row', 6\)"),
        (gives_up, {}, r"raised NotImplementedError\(\)"),
        (overruns, {}, "raised IndexError"),
        (writes_input, {}, "does not compile"),
        (lambda out, x, first, last: None, {}, r"does not compile.*the settings \['factor'\]"),
        (lambda out, x, factor, first, last: open(x), {}, "does not compile"),  # noqa: SIM115
        (raises, {"items": 2.5}, "needs `items` to be a positive integer"),
    ],
)
def test_a_bad_cpu_kernel_is_named_and_changes_nothing(function, options, message):
    """Eagerly and in a program, which share each compiled kernel."""
    with mila.device("cpu"):
        scale, total = new_scale(), mila.Variable(0.0)

        def add(x):
            total.assign_add(ops.sum(scale(x)) + 1)

        steps = add, mila.jit(add)
        scale.kernel("cpu", function, **options)
        for step in steps:
            with pytest.raises(ValueError, match=f"The CPU kernel of `scale` {message}"):
                step(X)
            assert total.numpy() == 0
        give_kernels(scale, 8)
        for count, step in enumerate(steps, 1):
            step(X)
            close(total, count * (35 * 8 + 1))


def test_an_exception_on_any_thread_arrives():
    with mila.device("cpu"):
        scale, x = new_scale(), np.zeros((4000, 100), "float32")
        scale.kernel("cpu", raises)
        x[-1] = 2
        for _ in range(20):
            with pytest.raises(ValueError, match="3999"):
                scale(x)


def test_an_untaken_branch_raises_nothing():
    with mila.device("cpu"):
        scale = new_scale()
        scale.kernel("cpu", raises)
        scale.gradient(lambda dy, y, x, factor: dy)
        close(mila.jit(lambda x: ops.cond(ops.max(x) < 1, lambda: scale(x), lambda: -x))(X), -X)


BAD_LAUNCHES = [
    ({"source": "__global__ void scale() { oops; }"}, "(?s)does not compile.*oops"),
    ({"name": "other"}, "does not compile, or its source has no `__global__ void other`"),
    ({"source": "__global__ void scale(float*, float*, int) {}"}, r"takes \[float32\*, float32\*, int32\], but gets"),
    ({"source": "__global__ void scale(float*, float, float, int) {}"}, "takes .*, but gets pointers"),
    ({"source": "__global__ void scale(float4*, float**, float, int) {}"}, r"takes \[\?\*, \?\*, float32, int32\]"),
    ({"source": "__global__ void scale(float*, float*, int, int) {}"}, "gets the number 2.5 for a parameter"),
    ({"sizes": 2**31}, "gets the number 2147483648 for a parameter of type int32"),
    ({"grid": lambda x: x.size / 256}, "needs `grid` to be one to three integers"),
    ({"grid": 0}, "needs `grid`"),
    ({"grid": (1, 70_000)}, "needs `grid`"),
    ({"block": 2048}, "needs `block`"),
    ({"block": (64, 64)}, r"can have \d+ threads in a block"),
    ({"shared_bytes": 1 << 20}, r"can have \d+ `shared_bytes`"),
]


def refuses_launch(options, message):
    scale = new_scale()
    scale.kernel("cuda", **{"source": SCALE % 8, "name": "scale"} | options)
    for function in (scale, mila.jit(scale)):
        with pytest.raises(ValueError, match=message) as caught:
            function(X, factor=2.5)
        assert str(caught.value).startswith("The CUDA kernel of `scale`")


def templated():
    scale, types = new_scale(), {"bfloat16": "__nv_bfloat16"}
    scale.kernel("cuda", source=TEMPLATE, name=lambda x: f"scale<{types.get(x.dtype, 'float')}>")
    return scale


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(("options", "message"), BAD_LAUNCHES)
def test_a_bad_cuda_kernel_is_named(options, message, device):
    refuses_launch(options, message)
    close(mila.jit(marked)(X), 2 * X + 8)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_template_serves_several_dtypes(device):
    for dtype, offset in {"float32": 8, "bfloat16": 8, "float16": 0}.items():
        close(templated()(ops.cast(X, dtype)), 2 * X + offset, 1e-2)

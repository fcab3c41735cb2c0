"""Runs every check on every row of the op table."""

from contextlib import nullcontext

import numpy as np
import pytest

import mila
from mila import dtypes, ops, tree
from mila.backend import get_context
from mila.compiler import passes
from mila.graph.operators import PUBLIC_OPS
from tests.backend.guards import guarded
from tests.ops.table import all_cases

CASES = all_cases()
ROUNDING = {"float16": 2.0**-11, "bfloat16": 2.0**-8}


def rows(applies):
    return pytest.mark.parametrize("case", [case for case in CASES if applies(case)], ids=str)


def has_floats(case):
    return any(call.varied for call in case.calls)


def tensors(call, dtype="float32"):
    return [ops.array(x, dtype if i in call.varied else x.dtype) for i, x in enumerate(call.inputs)]


def expected_of(case, call, inputs):
    arrays = [np.asarray(x, "float64" if dtypes.is_float(x.dtype) else None) for x in inputs]
    with np.errstate(all="ignore"):
        return [np.asarray(y) for y in tree.flatten(call.apply(case.reference, arrays))]


def assert_close(found, expected, tolerance, call):
    for got, wanted in zip(tree.flatten(found), tree.flatten(expected), strict=True):
        assert got.shape == wanted.shape, call
        got, wanted = np.asarray(got).astype("float64"), np.asarray(wanted).astype("float64")
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) or 1
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, err_msg=repr(call))


def weighted_sum(outputs):
    """Folds the float outputs into one number, with random weights: all-ones would hide a wrong softmax."""
    rng = np.random.default_rng(1)
    outputs = [y for y in tree.flatten(outputs) if dtypes.is_float(y.dtype)]
    return sum((ops.sum(y * ops.array(rng.normal(size=y.shape), y.dtype)) for y in outputs), ops.zeros(()))


def outputs_and_gradients(case, call, inputs):
    with mila.GradientTape() as tape:
        outputs = call.apply(case.op, inputs)
        total = weighted_sum(outputs)
    return outputs, tape.gradient(total, [inputs[i] for i in call.varied], unconnected_gradients="zero")


def test_every_public_op_has_a_row():
    tested_apart = {"custom_call", "nonzero", "numpy_function", "print", *ops.control.__all__}
    assert {case.op.__name__ for case in CASES if case.calls} >= set(PUBLIC_OPS) - tested_apart


@rows(lambda case: case.calls)
def test_values(case, device):
    for call in case.calls:
        with guarded() if call.inputs else nullcontext():
            inputs = [mila.Tensor(x.spec, x.buffer_on(get_context())) for x in tensors(call)]
            found, expected = tree.flatten(call.apply(case.op, inputs)), expected_of(case, call, inputs)
        assert_close(found, expected, case.tolerance, call)
        narrowed = [{"float64": "float32", "int64": "int32"}.get(y.dtype.name, y.dtype.name) for y in expected]
        assert [y.dtype for y in found] == narrowed, call


@rows(lambda case: case.differentiable and has_floats(case))
def test_gradients(case, device):
    """In float64 against differences along a random direction, and in float32, where kernels run, against that."""
    rng, step = np.random.default_rng(2), 1e-6
    for call in (call for call in case.calls if call.varied):
        inputs = tensors(call, "float64")
        _, gradients = outputs_and_gradients(case, call, inputs)
        for i, gradient in zip(call.varied, gradients, strict=True):
            direction = ops.array(rng.normal(size=gradient.shape), "float64")
            above, below = (
                float(weighted_sum(call.apply(case.op, [*inputs[:i], inputs[i] + h * direction, *inputs[i + 1 :]])))
                for h in (step, -step)
            )
            slope = float(ops.sum(gradient * direction))
            assert slope == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-6), call
        assert_close(outputs_and_gradients(case, call, tensors(call))[1], gradients, 10 * case.tolerance, call)


@rows(lambda case: case.calls)
def test_replay_agrees_with_eager(case, device):
    """With all passes, with composite bodies in the place of fused kernels, and with no pass that is optional."""
    for call in case.calls:
        inputs = tensors(call)
        eager_outputs, eager_gradients = outputs_and_gradients(case, call, inputs)
        compiled = mila.jit(lambda *xs, call=call: outputs_and_gradients(case, call, xs))
        for off in (), ("kernels",), passes.SWITCHES - {"kernels"}:
            with passes.without(*off):
                outputs, gradients = compiled(*inputs)
            assert_close(outputs, eager_outputs, case.tolerance, (call, off))
            assert_close(gradients, eager_gradients, 10 * case.tolerance, (call, off))


@pytest.mark.parametrize("dtype", dtypes.HALVES)
@rows(has_floats)
def test_16_bits(case, dtype, device):
    for call in (call for call in case.calls if call.varied):
        inputs = tensors(call, dtype)
        found, expected = tree.flatten(call.apply(case.op, inputs)), expected_of(case, call, inputs)
        assert_close(found, expected, case.ulps * ROUNDING[dtype], call)
        if case.keeps_halves:
            assert {y.dtype for y in found if dtypes.is_float(y.dtype)} <= {dtype}, call


@rows(lambda case: case.refusals)
def test_refusals(case, device):
    for call in case.refusals:
        for op in (case.op, mila.jit(case.op)):
            with pytest.raises((ValueError, TypeError, IndexError), match=call.message):
                tree.map_structure(np.asarray, call.apply(op, tensors(call)))

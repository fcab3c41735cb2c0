"""The life of an `Operation`, as a program that uses one directly sees it."""

import numpy as np
import pytest

import mila
from mila.backend import Spec, create_operation, get_context
from mila.backend.core.operation import operations_of
from mila.compiler.composed import Composed

TUNED = [
    *("encoder", "linear", "matmul_bias_gelu", "gelu", "layer_norm", "residual", "softmax", "multi_head_attention"),
    *("cross_entropy", "softmax_cross_entropy"),
]
X, WEIGHT, BIAS = (np.random.default_rng(0).standard_normal(shape, "float32") for shape in ((5, 3), (3, 7), (7,)))


def built(type_="linear", training=True, **settings):
    context = get_context()
    operation = create_operation(type_, training=training)
    x, *parameters = (context.from_numpy(array) for array in (X, WEIGHT, BIAS))
    operation.build(x, *parameters, **settings)
    return operation, x, parameters, [context.from_numpy(np.ones_like(array)) for array in (WEIGHT, BIAS)]


@pytest.mark.parametrize("type_", TUNED)
def test_each_device_has_its_own_class(type_, device):
    operation = create_operation(type_)
    assert (operation.name, operation.type, operation.device) == (f"{device}.{type_}", type_, device)
    assert (operation.context, operation.dtype, operation.built) == (get_context(), "float32", False)
    assert isinstance(operation, Composed) or f".{device}." in type(operation).forward.__wrapped__.__module__
    for method in (operation.forward, operation.backward):
        with pytest.raises(RuntimeError, match="not built"):
            method()


def test_unknown_type_lists_the_known_ones(device):
    with pytest.raises(ValueError, match=r"no operation 'lineal'.*linear"):
        create_operation("lineal")


@pytest.mark.parametrize("context", [None, type("Other", (), {"device": "other"})()])
def test_context_must_be_of_its_device(context, device):
    with pytest.raises(ValueError, match=f"needs a context of device '{device}'"):
        operations_of(device)["linear"](context)


def test_build_checks_shapes_and_dtypes(device):
    x, weight = Spec((5, 3), "float32"), Spec((4, 7), "float32")
    with pytest.raises(ValueError, match="Expected 4 input features"):
        create_operation("linear").build(x, weight, None)
    with pytest.raises(ValueError, match="one float dtype"):
        create_operation("linear").build(Spec((5, 4), "float16"), weight, None)


def test_bind_checks_every_buffer(device):
    operation, x, (weight, bias), _ = built()
    elsewhere = mila.backend.Buffer(weight.shape, weight.dtype, type("Other", (), {"name": "other"})())
    for wrong in (None, x, weight.view(Spec(weight.shape, "int32")), elsewhere):
        with pytest.raises(ValueError, match="was built for weight"):
            operation.bind([wrong, bias])
    with pytest.raises(ValueError, match="the gradient of bias"):
        operation.bind([weight, bias], [weight, weight])
    with pytest.raises(RuntimeError, match="Call `bind`"):
        operation.forward(x, x)


@pytest.mark.parametrize("accumulate", [False, True])
def test_backward_writes_or_adds_to_bound_gradients(accumulate, device):
    operation, x, parameters, gradients = built()
    context = operation.context
    out, dx = context.allocate(Spec((5, 7), "float32")), context.allocate(x)
    operation.bind(parameters, gradients, accumulate=accumulate)
    operation.forward(out, x)
    operation.backward(dx, out, x)
    operation.unbind_gradients()
    operation.backward(dx, out, x)
    y = X @ WEIGHT + BIAS
    for buffer, expected in zip(
        (out, dx, *gradients), (y, y @ WEIGHT.T, X.T @ y + accumulate, y.sum(0) + accumulate), strict=True
    ):
        np.testing.assert_allclose(context.read(buffer), expected, rtol=1e-5, atol=1e-5)


def test_evaluation_saves_nothing(device):
    training, *_ = built("matmul_bias_gelu", approximate=False)
    evaluating, x, parameters, _ = built("matmul_bias_gelu", training=False, approximate=False)
    assert training.state_bytes >= 4 * 5 * 7
    assert evaluating.state_bytes == 0
    evaluating.bind(parameters)
    with pytest.raises(RuntimeError, match="training=True"):
        evaluating.backward(x, x, x)


def test_attention_needs_no_square_array(device):
    def state_bytes(length):
        operation = create_operation("multi_head_attention", training=True)
        operation.build(Spec((1, length, 3, 2, 16), "float32"), *[None] * 5, scale=1.0, causal=False, dropout=0.0)
        return operation.state_bytes

    assert state_bytes(8192) <= 8.1 * state_bytes(1024)

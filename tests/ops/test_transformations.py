"""The ops that take a function and are not loops: `associative_scan`, `vectorize` and `grad`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import ops

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype("float32")


def recurrence(earlier, later):
    return {"a": earlier["a"] * later["a"], "b": earlier["b"] * later["a"] + later["b"]}


def states(a, b, reverse=False):
    return ops.associative_scan(recurrence, {"a": a, "b": b}, reverse, axis=-2)["b"]


def states_in_turn(a, b, reverse=False):
    found, state = {}, 0
    for t in sorted(range(a.shape[1]), reverse=reverse):
        found[t] = state = state * a[:, t] + b[:, t]
    return ops.stack([found[t] for t in sorted(found)], 1)


@pytest.mark.parametrize(("length", "reverse"), [(1, False), (2, True), (7, False), (12, True)])
def test_associative_scan_is_the_loop(length, reverse, run):
    a, b = ops.array(floats(2, length, 1)), ops.array(floats(2, length, 3))
    for change in (lambda f: f), (lambda f: ops.grad(lambda a, b: f(a, b) ** 2)):
        found = run(change(lambda a, b: states(a, b, reverse)))(a, b)
        assert_allclose(found, change(lambda a, b: states_in_turn(a, b, reverse))(a, b), atol=1e-5)


def test_associative_scan_refuses_what_does_not_line_up():
    with pytest.raises(ValueError, match="one length along axis 1"):
        states(floats(2, 3, 1), floats(2, 4, 1))
    with pytest.raises(ValueError, match="must keep the shapes"):
        ops.associative_scan(lambda a, b: ops.sum(a + b), floats(4))


def test_a_model_with_them_is_saved_for_any_length(tmp_path, device):
    x = mila.Input((None, 3))
    y = ops.vectorize(ops.dot, signature="(n),(n)->()")(states(x, x * 2), np.ones(3, "float32"))
    assert y.shape == (None, None)
    mila.Model(x, y).save(tmp_path / "model.keras")
    model = mila.models.load_model(tmp_path / "model.keras")
    for data in floats(2, 5, 3), floats(1, 2, 3):
        assert_allclose(model.predict_on_batch(data), states_in_turn(data, data * 2).sum(-1), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "settings", "shapes"),
    [
        (lambda a, b: (a * b, a - b), {}, [(2, 1, 3), (2, 1)]),
        (lambda a, b: a + b, {}, [(), ()]),
        (lambda a, b: a @ b, {"signature": "(m, n), (n) -> (m)"}, [(2, 1, 4, 3), (2, 3)]),
        (lambda a, b: a * b.sum(), {"excluded": {1}}, [(2,), (3,)]),
    ],
)
def test_vectorize_is_numpys(function, settings, shapes, run):
    arrays = [floats(*shape) for shape in shapes]
    found = run(ops.vectorize(function, **settings))(*map(ops.array, arrays))
    assert_allclose(found, np.vectorize(function, **settings)(*arrays), atol=1e-6)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        (None, "cannot broadcast"),
        ("(n),(n)->()", "end in the axes"),
        ("(m,n),()->()", "end in the axes"),
        ("n", "like"),
    ],
)
def test_vectorize_refuses(signature, message):
    with pytest.raises(ValueError, match=message):
        ops.vectorize(ops.add, signature=signature)(floats(2), floats(3))


def test_grad_keeps_its_arguments_apart(run):
    weight = mila.Variable([1.0, 2.0], trainable=False)

    def gradients(x):
        return ops.grad(lambda a, b, w, unused: a * b["x"] ** 2 * w, (0, 1, 2, -1))(x, {"x": x}, weight, x)

    da, db, dw, unused = run(gradients)(ops.array([3.0, 4.0]))
    assert [y.tolist() for y in (da, db["x"], dw, unused)] == [[9, 32], [18, 64], [27, 64], [0, 0]]


def test_grad_refuses_integers():
    with pytest.raises(TypeError, match="by floats, but got int32"):
        ops.grad(ops.square)(3)

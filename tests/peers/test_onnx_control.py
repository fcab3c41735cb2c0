"""Loops and branches in exported models, as ONNX Runtime runs them."""

# ruff: noqa: F811
import numpy as np
import onnx
import pytest

import mila
from mila import layers, ops
from tests.models.control_zoo import CASES, batches, by_time, model_of
from tests.peers.test_onnx import assert_agrees, exported, floats, ids, stack  # noqa: F401

SIZES = (1, 1), (3, 16), (40, 2), (2, 300)


def operators(graph):
    within = (operators(attribute.g) for node in graph.node for attribute in node.attribute)
    return {node.op_type for node in graph.node}.union(*within)


def in_a_layer(function):
    return stack((None, 3), layers.Lambda(function))


@pytest.mark.parametrize("case", CASES)
def test_a_functional_models_loops_and_branches(case, exported):
    model = model_of(case())
    session = exported(model)
    for x in batches():
        assert_agrees(session, model, x)


FOLLOWING_THE_SIZES = {
    "count": lambda x: ops.fori_loop(0, x.shape[1], lambda i, total: total / 2 + x[:, i], ops.zeros_like(x[:, 0])),
    "one_less": lambda x: ops.fori_loop(1, x.shape[1], lambda i, total: total / 2 + x[:, i], x[:, 0]),
    "length": lambda x: ops.scan(lambda c, _: (ops.sin(c), c), x[:, 0], length=x.shape[1] // 2 + 1, reverse=True)[1],
    "maximum": lambda x: ops.while_loop(lambda v: ops.max(v) < 30, lambda v: v + 1, x, maximum_iterations=x.shape[1]),
    "branches": lambda x: ops.cond(
        x[0, 0, 0] > 0, lambda: ops.sort(x) / x.shape[1], lambda: ops.ones(x.shape) * x.shape[0]
    ),
    "within_and_after": lambda x: ops.reshape(ops.map(ops.ravel, x), x.shape) + ops.map(ops.ones_like, x),
    "many_branches": lambda x: ops.switch(ops.argmax(ops.ravel(x)), [lambda k=k: ops.sort(x * k) for k in range(50)]),
    "booleans": lambda x: ops.scan(lambda c, v: (c | (v > 1), c), x[:, 0] > 0, by_time(x)),
}


@pytest.mark.parametrize("name", FOLLOWING_THE_SIZES)
def test_counts_and_bodies_follow_the_free_axes(name, exported):
    model = in_a_layer(FOLLOWING_THE_SIZES[name])
    session = exported(model)
    for size in SIZES:
        assert_agrees(session, model, floats(*size, 3))


class Cell(layers.Layer):
    state_size = (4, 2)

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.mix, self.norm, self.memory = layers.Dense(4, "tanh"), layers.LayerNormalization(), layers.Dense(2, "tanh")

    def call(self, x, states):
        h = self.mix(self.norm(ops.concatenate([x, *states], -1)))
        return h * 2, [h, self.memory(h)]


RECURRENT = {
    "simple": lambda: layers.SimpleRNN(4),
    "cell": lambda: layers.RNN(Cell(), return_sequences=True, return_state=True),
    "backwards": lambda: layers.RNN(Cell(), return_sequences=True, go_backwards=True),
    "both_ways": lambda: layers.Bidirectional(layers.RNN(Cell(), return_sequences=True)),
    "stacked": lambda: layers.RNN([layers.GRUCell(3, reset_after=False), layers.LSTMCell(2, "softsign")]),
}


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", RECURRENT)
def test_any_cell_takes_any_length(name, masked, exported, tmp_path):
    x = mila.Input((None,), dtype="int32")
    model = mila.Model(x, RECURRENT[name]()(layers.Embedding(3, 4, "ones", mask_zero=masked)(x)))
    model.set_weights([w + floats(*w.shape) / 5 for w in model.get_weights()])
    session = exported(model)
    assert "Loop" in operators(onnx.load(tmp_path / "model.onnx").graph)
    for size in SIZES[:3]:
        assert_agrees(session, model, ids(*size))


@pytest.mark.parametrize(("dtype", "bad"), [("int32", -1), ("int32", 5), ("int64", 2**32 + 1), ("float32", 1.5)])
def test_a_bad_id_fails_only_where_it_is_looked_up(dtype, bad, exported, tmp_path):
    x, table = mila.Input((2,), dtype=dtype), layers.Embedding(5, 3)
    model = mila.Model(x, ops.map(lambda row: ops.cond(row[0] > 0, lambda: table(row[1]), lambda: ops.zeros(3)), x))
    session = exported(model)
    assert {"Loop", "If"} <= operators(onnx.load(tmp_path / "model.onnx").graph)
    assert_agrees(session, model, np.array([[1, 4], [0, bad]], dtype))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {session.get_inputs()[0].name: np.array([[1, 4], [1, bad]], dtype)})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.map(lambda row: row + mila.random.normal(row.shape), x), "ONNX has no match"),
        (lambda x: ops.map(lambda row: row * 2 if row.shape[0] > 500 else row, x), "depends on the size"),
        (lambda x: ops.fori_loop(0, x.shape[1], lambda i, v: v * 2 if i % 2 else v, x), "depends on the size"),
    ],
)
def test_refusals_reach_into_bodies(function, message, tmp_path):
    with pytest.raises(NotImplementedError, match=message):
        in_a_layer(function).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())

"""What the passes make of products in 8-bit floats."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import ops
from mila.compiler import passes
from mila.graph.float8 import encoding
from mila.ops import fused
from tests.compiler.comparison import nodes_of, trained

RNG = np.random.default_rng(0)
X, UP, DOWN, TABLE = (RNG.normal(size=s).astype("float32") / 4 for s in [(48, 32), (32, 128), (64, 32), (37, 32)])


def gated(x, up, down):
    gate, value = ops.split(fused.float8_linear(x, up, None), 2, axis=-1)
    return fused.float8_linear(ops.silu(gate) * value, down, None)


def tied(x, table):
    return fused.float8_linear(x, table, None, transposed=True)


@pytest.mark.parametrize(
    ("function", "inputs", "joined"), [(gated, (X, UP, DOWN), (48, 128)), (tied, (X[:16], TABLE), (48, 32))]
)
def test_operands_are_encoded_where_they_are_made(function, inputs, joined, device):
    step, inputs = trained(function), [ops.array(x) for x in inputs]
    for got, want in zip(*map(mila.tree.flatten, (mila.jit(step)(*inputs), step(*inputs))), strict=True):
        assert_allclose(got, want, atol=2e-3 * np.abs(want).max())
    with passes.without("regions"):
        joins = [x for node in nodes_of(step, *inputs) if node.op.name in ("concatenate", "pad") for x in node.results]
    assert [x.dtype for x in joins if x.shape == joined] == ["uint8"]


def test_transposes_share_launches(device, monkeypatch):
    weights = [mila.Variable(UP[:, :32]) for _ in range(20)]

    def chain(x):
        for weight in weights:
            x = fused.float8_linear(x, weight.value, None)
        return x

    step, x = trained(chain, lambda: weights), ops.array(X)
    with passes.without("transposing"):
        expected = mila.jit(step)(x)
    np.testing.assert_equal(*(mila.tree.map_structure(np.array, each) for each in (mila.jit(step)(x), expected)))
    for op in (encoding.transpose, encoding.product):  # As on a GPU.
        monkeypatch.setattr(op, "has_kernel", lambda *_: True)
    graph = passes.optimize(mila.compiler.function.trace(step, (x.spec,), {})[0])
    assert Counter(len(node.outputs) // 2 for node in graph.nodes if node.op is encoding.transpose) == {
        16: 1,
        4: 1,
        2: 20,
    }

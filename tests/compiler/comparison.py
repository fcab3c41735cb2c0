"""What a pass leaves of a function, once the results have shown that it changed nothing."""

from collections import Counter

from numpy.testing import assert_allclose

import mila
from mila import GradientTape, ops, tree
from mila.compiler import passes


def work_after(name, function, *inputs, tolerance=1e-5):
    """How often the program has each op. Its results must be those of the program without the named pass."""
    compiled = mila.jit(function)
    with passes.without(name):
        expected = tree.flatten(compiled(*inputs))
    for got, want in zip(tree.flatten(compiled(*inputs)), expected, strict=True):
        got, want = (x.numpy().astype("float32") for x in (got, want))
        assert_allclose(got, want, atol=tolerance * max(abs(want).max(), 1), rtol=0, equal_nan=False)
    return Counter(node.op.label(node) for node in compiled.prepare(*inputs)[0].program.graph.nodes)


def nodes_of(function, *inputs):
    return mila.jit(function).prepare(*inputs)[0].program.graph.nodes


def trained(function, weights=list):
    def step(*inputs):
        with GradientTape() as tape:
            y = function(*inputs)
            loss = ops.mean(ops.sin(y)) * 100
        return y, tape.gradient(loss, [*inputs, *weights()])

    return step

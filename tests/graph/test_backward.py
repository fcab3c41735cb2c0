"""What an operation saves travels from its forward node to its backward node as tensors."""

import numpy as np
import pytest

import mila
from mila import ops
from mila.graph.backward import backward
from mila.ops import fused

X = np.random.default_rng(0).normal(size=(6, 5)).astype("float32")


def pooled(x):
    return ops.max_pool(x[..., None], 2)


def gradient_of_pooling(x):
    with mila.GradientTape() as tape:
        y = pooled(x) * X[:, :2, None]
    return tape.gradient(y, x)


def test_saved_state_is_a_result_of_one_node_and_an_input_of_another_with_its_own_operation(device):
    program = mila.jit(gradient_of_pooling).prepare(X)[0].program
    (forward,) = (node for node in program.graph.nodes if node.op.name == "pool")
    (later,) = (node for node in program.graph.nodes if node.op is backward)
    (winners,) = forward.saved
    assert winners.size == 6 * 2
    assert later.inputs[-1] is winners
    assert program.operations[forward] is not program.operations[later]


def test_nothing_is_saved_without_a_gradient(device):
    program = mila.jit(pooled).prepare(X)[0].program
    assert [(node.saved, operation.training) for node, operation in program.operations.items()] == [((), False)]


def test_ids_are_checked_when_only_the_gradient_is_used(run):
    def gradient(probabilities, labels):
        with mila.GradientTape() as tape:
            losses = fused.cross_entropy(probabilities, labels, ignore_class=None)
        return tape.gradient(losses, probabilities)

    with pytest.raises(ValueError, match="but got 7"):
        run(gradient)(ops.full((2, 4), 0.25), ops.array([1, 7])).numpy()

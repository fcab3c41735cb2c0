"""Times are too noisy to test, so these hold how often common blocks pass over memory, forward and backward."""

import numpy as np
import pytest

import mila
from mila import layers, ops
from mila.backend import Spec
from mila.graph.regions import region

X = Spec((64, 32, 32, 256), "float32")
ANGLES = np.ones((32, 1, 128), "float32")


def swiglu(x):
    gate, value = ops.split(x, 2, axis=-1)
    return ops.silu(gate) * value


def rotation(x):
    a, b = ops.split(x, 2, axis=-1)
    return ops.concatenate([a * ANGLES - b, b * ANGLES + a], axis=-1)


def rotation_of_a_part(x):
    heads, rest = ops.split(x, 2, axis=2)
    return ops.concatenate([rotation(heads), rest], axis=2)


def norm_in_plain_ops(x):
    centred = x - ops.mean(x, axis=-1, keepdims=True)
    return centred * ops.rsqrt(ops.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)


def stack(*makers):
    return lambda: mila.Sequential([mila.Input(X.shape[1:]), *(make() for make in makers)])


def plain(function):
    return stack(lambda: layers.Lambda(function))


def silu():
    return layers.Activation("silu")


BLOCKS = {
    "layer_norm": (stack(layers.LayerNormalization), 2, 5),
    "rms_norm": (stack(layers.RMSNormalization), 2, 5),
    "norm_in_plain_ops": (plain(norm_in_plain_ops), 2, 5),
    "batch_norm_and_relu": (stack(layers.BatchNormalization, layers.ReLU), 4, 8),
    "group_norm_and_silu": (stack(layers.GroupNormalization, silu), 4, 8),
    "silu_and_dropout": (stack(silu, lambda: layers.Dropout(0.1)), 2, 5),
    "swiglu": (plain(swiglu), 2, 4),
    "rotation": (plain(rotation), 2, 4),
    "rotation_of_a_part": (plain(rotation_of_a_part), 4, 4),
}
"""Each with its kernels that meet much of the input, and their traffic as a multiple of the input's size."""
STORED_ON_A_CPU = {"group_norm_and_silu": 1, "silu_and_dropout": 0.5}
"""Arithmetic is dearer there, so it stores some values that a GPU computes again."""


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_moves_no_more_than_it_must(name, device):
    make, kernels, traffic = BLOCKS[name]
    block = make()

    def step(x):
        with mila.GradientTape() as tape:
            tape.watch(x)
            y = block(x, training=True)
        # A running sum stands for the rest of a model, which no region sees through.
        return tape.gradient(y, [x, *block.trainable_weights], ops.cumsum(y, axis=-1))

    nodes = mila.jit(step).prepare(X)[0].program.operations
    large = [node for node in nodes if any(x.size >= X.size / 4 for x in (*node.reads, *node.results))]
    regions = [node.settings["region"] for node in large if node.op is region]
    assert [node.op.name for node in large if node.op is not region] == ["cumsum"]
    assert len(regions) == kernels
    stored = STORED_ON_A_CPU.get(name, 0) if device == "cpu" else 0
    assert sum(each.traffic for each in regions) / X.nbytes == pytest.approx(traffic + stored, abs=0.05)

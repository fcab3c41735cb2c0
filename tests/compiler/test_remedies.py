"""The error for a step that does not fit names what would help that step, and nothing else."""

from contextlib import nullcontext

import numpy as np
import pytest

import mila
from mila import layers
from mila.compiler.remedies import advice

REMEDIES = "RematScope", "shard=", "`batch_size`", "mixed_bfloat16", "largest tensor"


def advice_for(rows, width, depth, scope=None, policy="float32", last=8):
    mila.mixed_precision.set_global_policy(policy)
    with scope or nullcontext():
        hidden = [layers.Dense(width, "relu") for _ in range(depth)]
        model = mila.Sequential([mila.Input((width,)), *hidden, layers.Dense(last, name="last")])
    model.compile("sgd", "mse")
    program = model._train_program(np.zeros((rows, width)), np.zeros((rows, last)), rows)[0].program
    return advice(program.graph, program.plan)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((4096, 16, 12), {"RematScope", "`batch_size`", "mixed_bfloat16"}),
        ((4096, 16, 12, mila.RematScope(), "mixed_bfloat16"), {"`batch_size`"}),
        ((1, 256, 12), {"shard="}),
        ((4096, 4, 1, None, "float32", 512), {"largest tensor", "`batch_size`", "mixed_bfloat16"}),
    ],
)
def test_the_advice_fits_the_step(arguments, named):
    text = advice_for(*arguments)
    assert {remedy for remedy in REMEDIES if remedy in text} == named, text

"""The error for a step that does not fit names what would help that step, and nothing else."""

from contextlib import nullcontext
from unittest import mock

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


def test_slots_that_do_not_fit_are_not_blamed_on_the_batch():
    model = mila.Sequential([mila.Input((4,)), layers.Dense(4)])
    model.compile("adam", "mse")
    x = np.ones((2, 4))
    full = mock.patch.object(mila.optimizers.Adam, "add_variable_from_reference", side_effect=MemoryError)
    with full, pytest.raises(MemoryError, match=r"slots of Adam.*any batch size.*`Adafactor`.*shard="):
        model.fit(x, x, verbose=0)
    model.fit(x, x, verbose=0)

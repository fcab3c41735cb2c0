"""A large head and its loss run on a few rows at a time."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops

ROWS, CLASSES = (9, 300), 1008
LOGITS = 9 * 300 * CLASSES * 4
IDS = np.random.default_rng(0).integers(0, CLASSES, (2, *ROWS)).astype("int32")
IDS[:, :, 280:] = 0
LOSS = mila.losses.SparseCategoricalCrossentropy(from_logits=True)


def focal(y, logits):
    losses = mila.losses.sparse_categorical_crossentropy(y, logits, from_logits=True)
    return losses * losses


def results_of(limit, head=(), loss=LOSS, activation=None, float8=False, classes=CLASSES):
    mila.utils.set_random_seed(0)
    stem = [mila.Input(ROWS[1:], dtype="int32"), layers.Embedding(CLASSES, 16, mask_zero=True)]
    model = mila.Sequential([*stem, layers.Dense(classes, activation), *head])
    if float8:
        model.quantize("float8")
    model.compile(mila.optimizers.SGD(1.0), loss, metrics=["accuracy"])
    with mock.patch.object(mila.backend.get_context(), "largest_logits", limit):
        logs = model.train_on_batch(*IDS), model.test_on_batch(*IDS)
        program = model._train_program(*IDS)[0].program
    products = Counter(node.op.name for node in program.operations)["linear"]
    return [*logs, *(w.numpy() for w in model.trainable_weights)], program.plan.nbytes, products


CASES = {
    "logits": dict,
    "a softmax": lambda: {"activation": "softmax", "loss": "sparse_categorical_crossentropy"},
    "a soft cap": lambda: {"activation": lambda x: ops.tanh(x / 30) * 30},
    "a wider output": lambda: {"head": [layers.Identity(dtype="float32")]},
    "an odd vocabulary": lambda: {"classes": 4001},
    "float8": lambda: {"float8": True},
    "a gradient that needs the losses": lambda: {"loss": focal},
}


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("without_tf32")
def test_pieces_give_the_same_step_in_less_memory(case, policy, device):
    mila.mixed_precision.set_global_policy(policy)
    (expected, whole, _), (results, memory, _) = (results_of(limit, **CASES[case]()) for limit in (1 << 40, 1 << 20))
    for got, want in zip(results, expected, strict=True):
        assert_allclose(got, want, atol=1e-5 if policy == "float32" and case != "float8" else 1e-4, rtol=1e-5)
    assert memory < whole / 3


def test_the_logits_are_computed_twice_only_if_their_gradient_needs_the_losses():
    once, twice = (results_of(LOGITS - 1, loss=loss)[2] for loss in (LOSS, focal))
    assert (once, twice) == (3, 6) and results_of(LOGITS)[2] == 1


def test_logits_that_anything_else_reads_stay_whole():
    def centred(y, logits):
        return LOSS(y, logits - ops.mean(logits, axis=-1, keepdims=True))

    assert results_of(1 << 20, loss=centred)[2] == 1

"""Slices that share out a tensor become one split."""

from functools import partial

import numpy as np
import pytest

import mila
from mila import GradientTape, ops
from tests.compiler.comparison import trained, work_after

X = np.random.default_rng(0).normal(size=(4, 6, 3, 2, 8)).astype("float32")
work = partial(work_after, "splits")


@pytest.mark.parametrize(
    ("keys", "pads"),
    [
        ([np.s_[..., :3], np.s_[..., 3:]], 0),
        ([np.s_[:, :, 2], np.s_[:, :, 0], np.s_[:, :, 1]], 0),
        ([np.s_[:1], np.s_[1:]], 0),
        ([np.s_[..., :3], np.s_[..., 3:], np.s_[..., :3]], 1),
        ([np.s_[..., :3], np.s_[..., 3:3], np.s_[..., 3:]], 1),
        ([np.s_[..., :3], np.s_[..., 4:]], 2),
        ([np.s_[..., :4], np.s_[..., 3:]], 2),
        ([np.s_[..., :3], np.s_[..., 3:7]], 2),
        ([np.s_[..., ::2], np.s_[..., 4:]], 2),
        ([np.s_[::-1, ..., :3], np.s_[..., 3:]], 2),
        ([np.s_[1:, ..., :3], np.s_[..., 3:]], 2),
    ],
)
def test_only_slices_with_no_gap_and_no_overlap_need_no_padded_gradients(keys, pads, device):
    def parts(x):
        return sum(number * ops.sum(ops.cumsum(x[key], 0) ** 2) for number, key in enumerate(keys, 1)) / 1e4

    assert work(trained(parts), X)["pad"] == pads


def test_attention_reads_indexed_parts_in_place(device):
    counts = work(trained(lambda x: ops.dot_product_attention(x[:, :, 0], x[:, :, 1], x[:, :, 2])), X)
    assert [counts[name] for name in ("region[copy]", "split", "concatenate", "pad")] == [0, 0, 0, 0]


def test_a_slice_outside_the_tape_passes_no_gradient(device):
    def step(x):
        before = x[..., :4]
        with GradientTape() as tape:
            y = before * x[..., 4:]
        return tape.gradient(y, x)

    assert work(step, X)["pad"] == 1


def test_a_watched_slice_gets_its_own_gradient(device):
    def step(x):
        with GradientTape() as tape:
            first, again, second = x[..., :4], x[..., :4], x[..., 4:]
            y = ops.sin(first) * second * again
        return tape.gradient(y, [x, first, again, second])

    assert work(step, X)["pad"] == 1


def test_the_halves_of_a_16_bit_weight_keep_their_gradient_in_float32(device):
    weight = mila.Variable(np.ones((8, 16), "float32"))

    def step(x):
        with GradientTape() as tape:
            narrow = ops.cast(weight, "float16")
            y = x @ narrow[:, :8] + ops.sin(x) @ narrow[:, 8:]
        return tape.gradient(y, weight)

    gradient = mila.jit(step)(X.astype("float16")).numpy()
    np.testing.assert_allclose(gradient[:, 0], X.astype("float16").sum((0, 1, 2, 3), "float32"), atol=1e-4)

"""Attention to a cache, and the cutoff: kernels against their bodies, between guard bytes."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import ops
from mila.ops import fused
from tests.backend.guards import guarded
from tests.backend.test_fused import TOLERANCE


@dataclass
class Case:
    starts: list
    queries: int
    slots: int
    heads: int
    groups: int
    depth: int
    mask: str | None = None
    settings: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join(map(str, vars(self).values())).replace(" ", "")

    def arrays(self):
        """The slots that no query sees hold NaN."""
        rng, batch, starts = np.random.default_rng(0), len(self.starts), np.array(self.starts, "int32")[:, None]
        q = rng.standard_normal((batch, self.queries, self.heads, self.depth))
        cache = rng.standard_normal((batch, self.slots, 2, self.groups, self.depth))
        cache[np.arange(self.slots) >= starts + self.queries] = np.nan
        bias = rng.standard_normal((batch, self.heads, self.queries, self.slots))
        flags = (bias[:, :1] > 0) & (np.arange(self.slots) >= 70)
        return q, cache, starts, {None: None, "bias": bias, "flags": flags}[self.mask]

    def tensors(self, dtype):
        made = self.arrays()
        return [x if x is None else ops.convert_to_tensor(x, dtype if x.dtype == "float64" else None) for x in made]

    def run(self, *inputs):
        return fused.cached_attention(*inputs, scale=self.depth**-0.5, **self.settings)


CASES = [
    case
    for queries in (1, 5, 130)
    for case in (
        Case([0], queries, 1, 1, 1, 1),
        Case([0, 31, 32, 299], queries, 300, 6, 2, 64),
        Case([2500], queries, 5000, 4, 1, 128),
        Case([17, 700], queries, 900, 3, 3, 24, settings={"window": 100}),
        Case([150], queries, 333, 14, 2, 6, settings={"cap": 2.0, "window": 7}),
        Case([3, 200, 77], queries, 257, 4, 4, 40, "bias"),
        Case([3, 200], queries, 400, 9, 1, 256, "flags"),
        Case(list(range(0, 200, 5)), queries, 200, 2, 1, 8),
        Case([40], queries, 200, 2, 2, 300),
    )
]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.usefixtures("without_tf32")
def test_attention_matches_its_body(case, dtype, device):
    inputs = case.tensors(dtype)
    with mila.device("cpu"):
        exact = (x if x is None else ops.array(x.numpy(), "float64" if x.dtype == dtype else None) for x in inputs)
        expected = case.run(*exact).numpy()
    with guarded():
        first, second = (case.run(*inputs).numpy() for _ in range(2))
    assert np.isfinite(expected).all()
    assert_allclose(first.astype("float64"), expected, atol=TOLERANCE[dtype] * abs(expected).max(), rtol=0)
    assert first.tobytes() == second.tobytes()


@pytest.mark.usefixtures("without_tf32")
def test_attention_to_a_cache_is_causal_attention(device):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 90, 4, 16), "float32")
    expected = ops.dot_product_attention(q, k, v, is_causal=True).numpy()
    cache = ops.stack([k, v], axis=2)
    for start, stop in [(0, 60), (60, 89), (89, 90)]:
        starts = ops.full((2, 1), start, "int32")
        found = fused.cached_attention(ops.array(q[:, start:stop]), cache, starts, None, scale=0.25)
        assert_allclose(found.numpy(), expected[:, start:stop], atol=1e-5)


def cutoff_inputs(length, is_weighted, goal):
    """The second row has ties, and the third infinities."""
    rng = np.random.default_rng(0)
    distances = abs(rng.standard_normal((3, length), "float32")) * 9
    distances[1], distances[2, ::2] = distances[1].round(), np.inf
    weights = ops.array(rng.integers(0, 5, distances.shape, "int32")) if is_weighted else None
    return ops.array(distances), weights, ops.array(goal, "int32")


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("length", "goal"), [(1, 1), (7, 3), (7, 7), (7, 99), (5001, 1), (5001, 40), (130_000, 70_000)]
)
def test_cutoff_matches_its_body(length, goal, is_weighted, device):
    inputs = cutoff_inputs(length, is_weighted, goal)
    with guarded():
        found = fused.cutoff(*inputs).numpy()
    assert_array_equal(found, fused.cutoff.body(*inputs).numpy())
    if not is_weighted and goal <= length:
        assert_array_equal(found[:, 0], np.sort(inputs[0].numpy())[:, goal - 1])

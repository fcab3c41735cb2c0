"""Rows and their places must stand for the dense gradient, to the bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila import dtypes, ops
from mila.compiler.passes.rows import sum_rows
from mila.graph import primitives
from mila.ops import fused
from tests.backend.guards import guarded

CASES = [
    (1, (1,), (1,), "float32"),
    (3001, (5, 7), (32,), "float32"),
    (701, (300,), (3,), "float16"),
    (2003, (2100,), (2, 6), "bfloat16"),
    (9, (70,), (1031,), "float32"),
    (40, (70_001,), (3,), "float32"),
]


def tensors(*arrays):
    return [x if x is None else ops.convert_to_tensor(x, x.dtype) for x in arrays]


def gradients(length, batch, row, dtype):
    """A third of the indices are one frequent id, and some are out of range."""
    rng = np.random.default_rng(0)
    indices = np.where(rng.random(batch) < 1 / 3, length // 2, rng.integers(0, length, batch)).astype("int32")
    indices.flat[1:5] = -1, 0, length - 1, length
    inputs = tensors(rng.standard_normal(batch + row).astype(dtypes.NUMPY[dtype]), indices)
    return primitives.scatter_add(*inputs, axis=0, length=length, dtype="float32"), *sum_rows(*inputs, length=length)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_rows_hold_the_dense_sum_and_otherwise_zeros(case, device):
    with guarded():
        dense, rows, places = (x.numpy() for x in gradients(*case))
    assert_array_equal(rows[places], dense)
    assert_array_equal(places != 0, dense.reshape(len(dense), -1).any(1))
    assert not np.delete(rows, places[places != 0], 0).any()


def test_long_runs_of_an_index_count_each_update_once(device):
    indices = np.random.default_rng(0).geometric(0.5, 70_001).astype("int32") % 9
    with guarded():
        counts = ops.segment_sum(np.ones((len(indices), 3), "float32"), indices, 9).numpy()
    assert_array_equal(counts.T, [np.bincount(indices)] * 3)


@pytest.mark.parametrize(("dtype", "copy"), [("float32", None), ("float32", "float16"), ("bfloat16", None)])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_adamw_takes_absent_rows_as_zero(case, dtype, copy, device):
    scalars = np.array(True), *np.array([0.5, 1e-2, 1.7, 1e-6, 1e-3], "float32"), np.array(-99, "int64")
    with guarded():
        dense, rows, places = gradients(*case)
        weight, m, v = np.random.default_rng(1).standard_normal((3, *dense.shape), "float32")
        state = tensors(weight.astype(dtypes.NUMPY[dtype]), m, v * v, copy and weight.astype(copy))

        def updated(update, *gradient):
            inputs = *tensors(*scalars), *gradient, *state, dense, None, *state
            results = update(*inputs, beta_1=0.9, beta_2=0.99, decayed=(True, False))
            return [x.numpy().tobytes() for x in results if x is not None]

        for update in (fused.adamw, fused.adamw.body):
            assert updated(update, rows, places) == updated(update, dense, None)

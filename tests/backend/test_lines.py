"""Transposes and running sums between guard bytes, at sizes that end within their kernels' tiles."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila import dtypes, ops
from tests.backend.guards import guarded

SHAPES = [(1, 16, 16), (3, 130, 66), (2, 67, 128), (2, 64, 33), (5, 300, 3), (1, 2, 9001)]


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "int64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_transposing_the_last_axis(shape, dtype, device):
    x = np.random.default_rng(0).integers(0, 256, shape).astype(dtypes.NUMPY[dtype])
    with guarded():
        assert_array_equal(ops.swapaxes(ops.convert_to_tensor(x, dtype), 1, 2).numpy(), x.swapaxes(1, 2))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int32"])
@pytest.mark.parametrize("shape", [*SHAPES, (3, 5000, 1)], ids=str)
def test_running_sums_of_whole_numbers_are_rounded_once(shape, dtype, device):
    x = np.random.default_rng(0).integers(-3, 9, shape)
    with guarded():
        sums = ops.cumsum(ops.cast(x, dtype), 1).numpy()
    assert_array_equal(sums, x.cumsum(1).astype(dtypes.NUMPY[dtype]))

"""Users' raw kernels without a GPU: their parameters are read by NVRTC, and their launches are checked."""

from unittest import mock

import numpy as np
import pytest

import mila
from mila import ops
from mila.backend.cuda.codegen.custom import parameters_of
from mila.backend.cuda.operations import custom
from tests.nvrtc.test_compile import dry_gpus  # noqa: F401
from tests.ops import test_kernels
from tests.ops.test_kernels import X


@pytest.fixture
def launches(dry_gpus):  # noqa: F811
    """The grid, block and numbers' bytes of each launch of a user's kernel, which must fit the cubin's parameters."""
    found, forward = [], custom.Custom.forward

    def noted(self, *buffers):
        found.append((self.grid, self.block, b"".join(number.tobytes() for number in self.numbers)))
        forward(self, *buffers)

    with (
        mila.device(dry_gpus[-1]),
        mock.patch.object(custom.driver, "funcGetAttribute", return_value=1024),
        mock.patch.object(custom.Custom, "forward", noted),
    ):
        yield found


def test_parameters_are_told_apart():
    source = """#include <cuda_fp16.h>
    typedef unsigned char byte;
    namespace own { __global__ void f(half* __restrict__, const byte*, const int, bool, double*, unsigned, void*) {} }
    """
    assert str(parameters_of(source, "own::f", 90)) == "(float16*, uint8*, int32, bool, float64*, uint32, ?*)"


def test_numbers_take_the_types_of_their_parameters(launches):
    test_kernels.marked(X, factor=3)
    mila.jit(test_kernels.swish)(np.ones(257))
    test_kernels.rows(X, X[0], scale=0.5, shift=-2)
    assert launches == [
        ((1,), (256,), np.float32(3).tobytes() + np.int32(35).tobytes()),
        ((2,), (256,), np.uint64(257).tobytes()),
        ((7,), (1,), np.float64(0.5).tobytes() + np.int64(-2).tobytes() + np.int32(5).tobytes()),
    ]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64", "int32"])
def test_a_kernel_gets_only_its_own_dtypes(dtype, launches):
    test_kernels.marked(ops.cast(X, dtype))
    assert len(launches) == (dtype == "float32")
    launches.clear()
    test_kernels.templated()(ops.cast(X, dtype))
    assert len(launches) == (dtype in ("float32", "bfloat16"))


@pytest.mark.parametrize(("options", "message"), test_kernels.BAD_LAUNCHES)
def test_a_bad_launch_is_refused(options, message, launches):
    test_kernels.refuses_launch(options, message)
    assert launches == []
    mila.jit(test_kernels.marked)(X)
    assert len(launches) == 1

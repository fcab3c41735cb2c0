"""Handing tensors to other libraries."""

import gc

import numpy as np
import pytest

import mila
from mila import ops

VALUES = np.arange(6, dtype="float32").reshape(2, 3)


def take(tensor, device):
    return (np if device == "cpu" else pytest.importorskip("cupy")).from_dlpack(tensor)


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


@pytest.mark.parametrize("make", [ops.array, lambda x: ops.array(x) + 0, lambda x: mila.jit(abs)(ops.array(x)).T.T])
def test_dlpack_shares_memory_and_keeps_it_alive(make, device):
    tensor = make(VALUES)
    array = take(tensor, device)
    assert address(array) == tensor.buffer_on(mila.backend.get_context()).address
    del tensor
    gc.collect()
    ops.array(VALUES) - 9
    assert array.tolist() == VALUES.tolist()


def test_numpy_gets_a_read_only_view_unless_it_asks_for_a_copy():
    with mila.device("cpu"):
        for tensor in ops.array(VALUES), ops.array(VALUES) + 0:
            view = np.asarray(tensor, copy=False)
            assert np.shares_memory(view, np.asarray(tensor))
            assert not view.flags.writeable
            for copy in np.array(tensor), tensor.numpy(), ops.convert_to_numpy(tensor), np.asarray(tensor, "int8"):
                copy[:] = 0
            np.testing.assert_array_equal(tensor, VALUES)


def test_what_was_taken_does_not_change_with_its_variable(device):
    variable = mila.Variable(VALUES)
    variable.assign_add(0)
    taken = take(ops.reshape(variable.value, -1), device), np.asarray(variable.value), np.asarray(variable)
    variable.assign_add(1)
    assert [array.ravel().tolist() for array in taken] == [VALUES.ravel().tolist()] * 3


def test_a_copy_that_cannot_be_avoided_is_reported():
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(mila.Variable(VALUES), copy=False)


@pytest.mark.parametrize("convert", [np.asarray, np.from_dlpack])
def test_a_traced_tensor_has_no_memory(convert):
    with pytest.raises(TypeError, match="has no value"):
        mila.jit(convert)(VALUES)


def test_a_fault_is_raised_before_memory_is_handed_out(device):
    with pytest.raises(ValueError, match="7"):
        take(mila.jit(lambda x, i: ops.take(x, i))(VALUES, np.array([7])), device)

import pytest
import torch

from mila import ops


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "bool"])
def test_pytorch_takes_a_tensor_without_a_copy(dtype, device):
    tensor = ops.cast(ops.array([[0, 1], [1, 1]], "int8"), dtype)
    taken = torch.from_dlpack(tensor)
    assert (taken.device.type, taken.dtype, taken.tolist()) == (device, getattr(torch, dtype), [[0, 1], [1, 1]])
    assert taken.data_ptr() == tensor.buffer.address

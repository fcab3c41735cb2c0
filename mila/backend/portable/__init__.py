"""Operations, and halves of operations, that are the same on every device."""

from typing import Any

from mila.backend.core import Operation, register
from mila.backend.core.operation import operations_of
from mila.backend.portable import collectives, host, movement, regions

_CLASSES: dict[str, type[Operation[Any]]] = {
    "copy": movement.Copy,
    "reinterpret": movement.Reinterpret,
    "transpose": movement.Transpose,
    "window": movement.Window,
    "pad": movement.Pad,
    "concatenate": movement.Concatenate,
    "split": movement.Split,
    "region": regions.RegionOperation,
    "host_op": host.HostOp,
    "numpy_function": host.NumpyFunction,
    "all_reduce": collectives.AllReduce,
    "await_reduce": collectives.Await,
    "reduce_scatter": collectives.ReduceScatter,
    "await_scatter": collectives.AwaitScatter,
    "all_gather": collectives.AllGather,
    "await_gather": collectives.Await,
}


def register_portable(device: str) -> None:
    """Each serves unless the device has registered a class of its own."""
    for name, base in _CLASSES.items():
        if name not in operations_of(device):
            register(name, device)(type(base.__name__, (base,), {}))

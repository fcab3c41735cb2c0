"""Operations, and halves of operations, that are the same on every device."""

from typing import Any

from mila.backend.core import register
from mila.backend.portable.host import HostOp, NumpyFunction
from mila.backend.portable.movement import Concatenate, Copy, Pad, Reinterpret, Split, Transpose, Window
from mila.backend.portable.regions import RegionOperation


def register_portable(device: str) -> None:
    """The operations whose one class serves every device."""
    movement = Copy, Reinterpret, Transpose, Window, Pad, Concatenate, Split
    bases: dict[str, Any] = {base.__name__.lower(): base for base in movement}
    bases |= {"region": RegionOperation, "host_op": HostOp, "numpy_function": NumpyFunction}
    for name, base in bases.items():
        register(name, device)(type(base.__name__, (base,), {}))

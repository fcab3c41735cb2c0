"""The global device policy: where new weights and eager results go."""

import importlib
import os
import pkgutil
import re
import shutil
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from mila.ambient import setting
from mila.backend.core import DeviceContext, Operation
from mila.backend.core.operation import operations_of
from mila.backend.portable import register_portable

_default: str | None = None
_override: ContextVar[str | None] = ContextVar("device", default=None)
_opening = threading.RLock()
_own_gpu = 0
_thread = threading.local()
_unleased: list[DeviceContext] = []


def set_device(name: str) -> None:
    """Sets the policy to `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`. Layers that are built stay where they are."""
    global _default
    _default = _checked(name)


def get_device() -> str:
    """The device that the policy picks now, such as `"cpu"` or `"cuda:0"`."""
    return get_context().name


@contextmanager
def device(name: str) -> Iterator[None]:
    """Overrides the policy inside a `with` block, for this thread."""
    with setting(_override, _checked(name)):
        yield


def get_context(name: str | None = None) -> DeviceContext:
    """The context of a device, by default the policy's."""
    name = name or _override.get() or _default or os.environ.get("MILA_DEVICE") or "auto"
    return _context(name)


def private_context() -> DeviceContext:
    """A CPU context that is this thread's alone, so that its work waits for no step. It outlives the thread."""
    if not hasattr(_thread, "lease"):
        _thread.lease = _Lease()
    context: DeviceContext = _thread.lease.context
    return context


class _Lease:
    def __init__(self) -> None:
        from mila.backend.cpu.runtime.context import CpuContext

        with _opening:
            register_operations("cpu")
            self.context = _unleased.pop() if _unleased else CpuContext(is_private=True)
        weakref.finalize(self, _unleased.append, self.context)


def create_operation(
    type: str, context: DeviceContext | None = None, *, training: bool = False, owner: str | None = None
) -> Operation[Any]:
    """An unbuilt operation for a context, by default the policy's. `owner` is who its errors speak for."""
    context = context or get_context()
    known = operations_of(context.device)
    if type not in known:
        listed = ", ".join(sorted(known))
        raise ValueError(f"There is no operation '{type}' on device '{context.device}'. It has: {listed}.")
    return known[type](context, training=training, owner=owner)


def take_turn_at_gpus(local_rank: int) -> None:
    """Makes `"cuda"` mean the GPU that falls to this rank of a machine."""
    global _own_gpu
    if sees_nvidia_gpu():
        with suppress(ImportError, RuntimeError):  # Opening the GPU will say what is wrong.
            from cupy.cuda import runtime

            _own_gpu = local_rank % runtime.getDeviceCount()
    _context.cache_clear()


def _checked(name: str) -> str:
    if _standardize(name).startswith("cuda"):
        _context(name)
    return name


def _standardize(name: str) -> str:
    match = re.fullmatch(r"(auto|cpu)(?::0)?|(?:cuda|gpu)(?::(\d+))?", str(name).lower())
    if not match:
        raise ValueError(f"Unknown device {name!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    return match[1] or f"cuda:{int(match[2] or _own_gpu)}"


@cache
def _context(name: str) -> DeviceContext:
    with _opening:
        return _open(_standardize(name))


@cache
def _open(name: str) -> DeviceContext:
    if name == "auto":
        return _best_context()
    if name == "cpu":
        from mila.backend.cpu.runtime.context import CpuContext

        register_operations("cpu")
        return CpuContext()
    try:
        from mila.backend.cuda.runtime.context import CudaContext

        register_operations("cuda")
        return CudaContext(int(name.removeprefix("cuda:")))
    except ImportError as error:
        raise RuntimeError(
            f"Cannot use {name}: {error}. Install mila with the extra that matches your NVIDIA driver's CUDA version: "
            '`pip install ".[cuda12]"` or `pip install ".[cuda13]"`.'
        ) from error


@cache
def register_operations(device: str) -> None:
    """Each module under a device's `operations` registers its own classes."""
    package = importlib.import_module(f"mila.backend.{device}.operations")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    register_portable(device)


def _best_context() -> DeviceContext:
    if sees_nvidia_gpu():
        try:
            return _open(f"cuda:{_own_gpu}")
        except RuntimeError as error:
            warnings.warn(f"This machine has an NVIDIA GPU, but mila will run on the CPU. {error}", stacklevel=2)
    return _open("cpu")


def sees_nvidia_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and bool(os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi"))

"""The global device policy: where new weights and eager results go."""

import os
import re
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache

from mila.backend.context import DeviceContext

_default: str | None = None
_override: ContextVar[str | None] = ContextVar("device", default=None)
_opening = threading.RLock()
_own_gpu = 0
ranks_on_same_cores = 1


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
    token = _override.set(_checked(name))
    try:
        yield
    finally:
        _override.reset(token)


def get_context(name: str | None = None) -> DeviceContext:
    """The context of a device, by default the policy's."""
    name = name or _override.get() or _default or os.environ.get("MILA_DEVICE") or "auto"
    return _context(name)


def share_machine(local_rank: int, neighbours: int) -> None:
    """Gives this rank of a machine a GPU in turn, and its part of the cores that so many ranks may run on."""
    global _own_gpu, ranks_on_same_cores
    ranks_on_same_cores = neighbours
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
        from mila.backend.cpu.context import CpuContext

        return CpuContext()
    try:
        from mila.backend.cuda import operations  # noqa: F401
        from mila.backend.cuda.context import CudaContext

        return CudaContext(int(name.removeprefix("cuda:")))
    except ImportError as error:
        raise RuntimeError(
            f"Cannot use {name}: {error}. Install mila with the extra that matches your NVIDIA driver's CUDA version: "
            '`pip install ".[cuda12]"` or `pip install ".[cuda13]"`.'
        ) from error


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

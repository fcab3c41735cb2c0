"""`@kernel` and `@helper`: Python functions that Numba compiles on first use, for the types they are called with.

A kernel's arguments are buffers (seen as pointers), None (a null pointer), integers, floats (seen as float32), helpers
and named tuples of these. It ends with `first, last`, its range of the work, and may add `thread`.
"""

import hashlib
import struct
import sys
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted

from mila import dtypes
from mila.ambient import collector_paused
from mila.backend.core import Buffer
from mila.backend.core.cache import cached
from mila.backend.cpu.codegen import native
from mila.backend.cpu.codegen.pointers import PointerType
from mila.release import __version__

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": native.FrontEnd,
}
_compiling = threading.Lock()
_loaded: dict[str, int] = {}


def helper(function: Function) -> Function:
    """A function for kernels to call. It is inlined, so vectors stay in registers."""
    return _jitted(function, forceinline=True)


def subroutine(function: Function) -> Function:
    """A helper too long to inline."""
    return _jitted(function)


@native.jit_enabled()
def _jitted(function: Function, **options: bool) -> Function:
    """Left alone, Numba would compile it anew for each constant that a caller passes."""
    dispatcher = numba.njit(**options, **_OPTIONS)(function)
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: template_for([numba.types.unliteral(x) for x in kinds], named)
    return cast(Function, dispatcher)


class kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._entries: dict[Hashable, int] = {}

    def prepare(self, *arguments: Any) -> tuple[int, list[int]]:
        """The entry point for these arguments, and their words."""
        words: list[int] = []
        kinds = tuple([_encode(argument, words) for argument in arguments])
        return self._entries.get(kinds) or self._load(kinds, len(words)), words

    def _load(self, kinds: tuple[Hashable, ...], words: int) -> int:
        function = self._function

        def compile_(symbol: str) -> bytes:
            ranges = (numba.int64,) * (function.__code__.co_argcount - len(kinds))
            return native.compile_entry(subroutine(function), (*map(_numba_type, kinds), *ranges), words, symbol)

        self._entries[kinds] = load_cached(function.__name__, (_identity(function), _identity(kinds)), compile_)
        return self._entries[kinds]


def load_cached(name: str, identity: object, compile_: Callable[[str], bytes]) -> int:
    """The address of an entry point. `compile_` gives an object file that has it under the symbol that it is told."""
    key = native.TARGET, _sources(), identity
    symbol = f"{name}_{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    with _compiling, collector_paused():
        if symbol not in _loaded:
            _loaded[symbol] = native.load_entry(cached(f"cpu-{name}", key, lambda: compile_(symbol)), symbol)
    return _loaded[symbol]


def _encode(argument: Any, words: list[int]) -> Hashable:
    """Appends the argument's words, and gives its kind."""
    if argument is None or isinstance(argument, Buffer):
        words.append(argument.address if argument else 0)
        return argument.dtype if argument else "float32"
    if isinstance(argument, tuple):
        return type(argument), *[_encode(item, words) for item in argument]
    if isinstance(argument, float):
        words.append(int.from_bytes(struct.pack("f", argument), sys.byteorder))
        return float
    words.append(0 if callable(argument) else int(argument))
    return argument if callable(argument) else int


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, str):
        return PointerType(kind)
    if isinstance(kind, tuple):
        return numba.types.BaseTuple.from_types([_numba_type(item) for item in kind[1:]], kind[0])
    return {int: numba.int64, float: numba.float32}.get(kind) or numba.typeof(kind)


def _identity(kind: Any) -> Any:
    """What tells a kind from all others, in any process. Numba freezes the closures and globals that code reads."""
    if isinstance(kind, tuple | list):
        return tuple(map(_identity, kind))
    if isinstance(kind, np.ndarray):
        return kind.dtype.str, kind.shape, kind.tobytes()
    function = kind.py_func if is_jitted(kind) else kind
    if not hasattr(function, "__code__"):
        return kind
    code, frozen = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
    if not function.__module__.startswith("mila."):
        named = (function.__globals__.get(name) for name in code.co_names)
        frozen += [code.co_code, code.co_consts, code.co_names, *(value for value in named if value is not kind)]
    return function.__module__, function.__qualname__, code.co_firstlineno, _identity(frozen)


@cache
def _sources() -> str:
    """Covers all of mila that a kernel can draw on, where Numba's own cache would miss a changed helper."""
    backend = Path(__file__).parents[2]
    files = [path for path in backend.rglob("*.py") if "cuda" not in path.relative_to(backend).parts]
    texts = sorted(path.read_bytes() for path in (*files, Path(dtypes.__file__)))
    return hashlib.sha256(b"\0".join([__version__.encode(), *texts])).hexdigest()

"""Asks NVRTC for the parameters of a user's kernel, so that it is given no argument of another type."""

import ctypes
import re
from functools import cache, lru_cache
from typing import NamedTuple

from cuda.pathfinder import find_nvidia_header_directory

from mila.backend.cuda.codegen.compiler import compile_kernel

_LONG = f"int{8 * ctypes.sizeof(ctypes.c_long)}"
_SIGNED = {"char": "int8", "short": "int16", "int": "int32", "long": _LONG, "long long": "int64"}
_UNSIGNED = {f"unsigned {name}": f"u{dtype}" for name, dtype in _SIGNED.items()}
_FLOATS = {"__half": "float16", "__nv_bfloat16": "bfloat16", "float": "float32", "double": "float64"}
_DTYPES = {"void": None, "bool": "bool", "signed char": "int8", **_SIGNED, **_UNSIGNED, **_FLOATS}
_POINTER = 100
_CODES = "\n".join(f"template <> constexpr int code<{name}> = {code};" for code, name in enumerate(_DTYPES))
_PROBE = f"""
struct __half;
struct __nv_bfloat16;
namespace mila_probe {{
    template <class T> constexpr int code = 0;
    {_CODES}
    template <class T> constexpr int code<T*> = {_POINTER} + (code<T> < {_POINTER} ? code<T> : 0);
    template <class T> constexpr int code<const T*> = code<T*>;
    template <int...> struct Codes {{}};
    template <class... Parameters> Codes<code<Parameters>...> codes_of(void (*)(Parameters...));
}}
template <class> __global__ void mila_spell() {{}}
"""
"""Gives each type a number. Those of a kernel's parameters show in the mangled name of an instance of `mila_spell`."""


class Parameter(NamedTuple):
    is_pointer: bool
    dtype: str | None
    """None for any other type, such as a struct or `void`."""

    def __repr__(self) -> str:
        return f"{self.dtype or '?'}{'*' if self.is_pointer else ''}"


@cache
def options() -> tuple[str, ...]:
    """Users may include CUDA's headers, such as `cuda_bf16.h`."""
    return (f"--include-path={find_nvidia_header_directory('cudart')}",)


def standalone(source: str) -> str:
    """A header in quotes would be taken for one of mila's."""
    return re.sub(r'#include "(.+?)"', r"#include <\1>", source)


@lru_cache(maxsize=256)
def parameters_of(source: str, name: str, architecture: int) -> tuple[Parameter, ...]:
    probe = f"mila_spell<decltype(mila_probe::codes_of(&{name}))>"
    symbol, _ = compile_kernel(standalone(source) + _PROBE, probe, architecture, *options())
    codes, dtypes = map(int, re.findall(r"Li(\d+)E", symbol)), list(_DTYPES.values())
    return tuple(Parameter(code >= _POINTER, dtypes[code % _POINTER]) for code in codes)

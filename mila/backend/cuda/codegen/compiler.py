"""From CUDA source to a cubin, with NVRTC and the disk cache. It needs no GPU and no CUDA headers."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from mila.backend.core.cache import cached

C_TYPES = {
    "bool": "bool",
    **{f"{sign}int{bits}": f"{sign[:1] or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float16": "float16",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
}


@cache
def read_source(name: str) -> str:
    """Files go by their names alone, wherever under `cuda/` they stand."""
    (path,) = Path(__file__).parents[1].rglob(name)
    return path.read_text(encoding="utf-8")


def require_architecture(architecture: int, model: str) -> None:
    (known,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    if architecture not in known:
        major, minor = _checked(nvrtc.nvrtcVersion())
        raise RuntimeError(
            f"The {model} (sm_{architecture}) is newer than NVRTC {major}.{minor}, which compiles mila's kernels. "
            "Upgrade CUDA's packages: install the newest extra that your driver takes, `cuda12` or `cuda13`, with "
            "`pip install --upgrade --upgrade-strategy eager`."
        )


def instance(function: str, *parameters: Any) -> str:
    """`instance("f", "float32", 4, True)` is `f<float, 4, true>`. Every kernel is a template, to compile alone."""
    spelt = (C_TYPES.get(p, p) if isinstance(p, str) else str(p).lower() for p in parameters)
    return f"{function}<{', '.join(spelt)}>"


def _with_includes(source: str, included: set[str]) -> str:
    def include(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _with_includes(read_source(match[1]), included)

    return re.sub(r'^#include "(.+)"$', include, source, flags=re.MULTILINE)


def compile_kernel(source: str, name: str, architecture: int, *options: str) -> tuple[str, bytes]:
    """The symbol of one kernel, such as `f<float, 4>`, and a cubin that holds it."""
    source = _with_includes(source, set())
    flags = [f"--gpu-architecture=sm_{architecture}", "--std=c++17", "--device-as-default-execution-space", *options]
    key = source, name, flags, _checked(nvrtc.nvrtcVersion())
    entry = cached(f"cuda-{name.partition('<')[0]}", key, lambda: _run_nvrtc(source, name, flags))
    symbol, _, cubin = entry.partition(b"\0")
    return symbol.decode(), cubin


def _run_nvrtc(source: str, name: str, flags: list[str]) -> bytes:
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"mila.cu", 0, [], []))
    try:
        _checked(nvrtc.nvrtcAddNameExpression(program, name.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise RuntimeError(f"NVRTC could not compile {name}:\n{log.decode(errors='replace')}")
        (symbol,) = _checked(nvrtc.nvrtcGetLoweredName(program, name.encode()))
        return bytes(symbol) + b"\0" + _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, measure: Any, fill: Any) -> bytes:
    result = bytearray(*_checked(measure(program)))
    _checked(fill(program, result))
    return bytes(result)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise RuntimeError(f"NVRTC failed with {result[0].name}.")
    return result[1:]

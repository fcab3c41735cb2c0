"""`python -m mila` reports what mila would run on, `check` tests its kernels there, and `run` runs a Keras program."""

import argparse
import os
import platform
import re
import runpy
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from mila.aliasing import alias
from mila.backend import get_context
from mila.backend.core import cache
from mila.backend.policy import sees_nvidia_gpu
from mila.release import __version__

_LIBRARIES = r"numpy|numba|llvmlite|h5py|cupy.*|nvidia-(cublas|cudnn|cuda-nvrtc)(-cu\d+)?"


def _facts() -> Iterator[tuple[str, str]]:
    yield "mila", __version__
    yield "Python", f"{platform.python_version()} on {platform.platform()}"
    names = {name for found in metadata.distributions() if re.fullmatch(_LIBRARIES, name := str(found.name))}
    yield from ((name, metadata.version(name)) for name in sorted(names))
    yield from _devices()
    size = sum(path.stat().st_size for path in cache.folder().glob("*"))
    yield "kernel cache", f"{cache.folder()}: {size / 1e6:.1f} MB"
    yield from sorted((name, value) for name, value in os.environ.items() if name.startswith("MILA_"))


def _devices() -> Iterator[tuple[str, str]]:
    gpus, obstacle = _gpus()
    yield from ((name, get_context(name).describe()) for name in ("cpu", *gpus))
    if not gpus:
        yield "cuda", f"unusable. {obstacle}"
    try:
        yield "default device", get_context().name
    except RuntimeError as error:
        yield "default device", f"none. {error}"


def _gpus() -> tuple[list[str], RuntimeError]:
    """Those that open, and why the next does not."""
    names: list[str] = []
    try:
        while True:
            names.append(get_context(f"cuda:{len(names)}").name)
    except RuntimeError as obstacle:
        return names, obstacle


def _report() -> None:
    for name, fact in _facts():
        print(f"{name:<24}{fact}")


def _check(devices: list[str]) -> bool:
    from mila.conformance.comparison import check

    if not devices:
        gpus, obstacle = _gpus()
        if sees_nvidia_gpu() and not gpus:
            raise ValueError(f"{obstacle} To check the CPU alone, run `python -m mila check cpu`.")
        devices = ["cpu", *gpus]
    return check([get_context(name).name for name in devices])


def _run(program: str, arguments: list[str], is_module: bool) -> None:
    """As `python` itself would, with the script's folder on the search path."""
    sys.argv = [program, *arguments]
    if not is_module and not sys.flags.safe_path:
        sys.path[0] = str(Path(program).resolve().parent)
    alias()
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser("python -m mila", description="Reports versions, devices and the kernel cache.")
    commands = parser.add_subparsers(dest="command")
    checker = commands.add_parser("check", help="compares each kernel with its definition")
    checker.add_argument("devices", nargs="*", metavar="device", help="such as cpu or cuda:0. By default, all")
    runner = commands.add_parser("run", help="runs a script, with mila as its `keras`")
    runner.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    runner.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")
    options = parser.parse_args()
    if options.command == "run":
        program, *arguments = options.program or runner.error("Name the script to run.")
        if not options.is_module and not Path(program).exists():
            runner.error(f"There is no file {program!r}.")
        _run(program, arguments, options.is_module)
        return
    try:
        if options.command is None:
            _report()
        elif not _check(options.devices):
            parser.exit(1)
    except (ValueError, RuntimeError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()

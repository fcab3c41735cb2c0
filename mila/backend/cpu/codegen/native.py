"""From a Numba function or from IR to machine code with one calling convention, which the disk cache can hold.

Every entry point is `void (int64 *words, int64 first, int64 last, int64 thread)`. It calls the function with one
argument from each word, followed by as many of the other three as the function takes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import codegen, compiler

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_WORD = ir.IntType(64)
ENTRY = ir.FunctionType(ir.VoidType(), [_WORD.as_pointer(), _WORD, _WORD, _WORD])
"""Here and in all generated code a pointer states its type, as the LLVM of Numba 0.61 requires."""

CPU = numba.config.CPU_NAME or llvm.get_host_cpu_name()
FEATURES = llvm.get_host_cpu_features().flatten() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
HAS_NEON = llvm.get_process_triple().startswith(("aarch64", "arm64"))
"""All 64-bit Arm has it, but on macOS LLVM lists no features."""
_REGISTER_LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx2" in FEATURES else 4
LANES = int(os.environ.get("MILA_LANES") or 2 * _REGISTER_LANES)
"""The elements of a vector. It fills two registers, so that every loop has two independent chains of arithmetic."""
REGISTERS = 32 if LANES == 32 or HAS_NEON else 16
TARGET = (llvm.get_process_triple(), CPU, FEATURES, LANES, numba.__version__, llvmlite.__version__)


@contextmanager
def jit_enabled() -> Iterator[None]:
    """`NUMBA_DISABLE_JIT` is for users' own functions. Kernels cannot run as Python."""
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = was_disabled


class _Unoptimized(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None: ...

    def _optimize_final_module(self) -> None: ...


class _Unloaded(codegen.JITCPUCodegen):  # type: ignore[misc]
    _library_class = _Unoptimized

    def _add_module(self, module: Any) -> None: ...

    def set_env(self, name: str, environment: Any) -> None: ...


_unloaded = cache(_Unloaded)


class FrontEnd(compiler.Compiler):  # type: ignore[misc]
    """Stops at LLVM's IR. Numba would optimize and assemble each helper, and then again in each of its callers."""

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _unloaded("mila").create_library("kernel"), *rest)


def _machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(CPU, FEATURES, opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


@jit_enabled()
def compile_entry(function: Any, signature: tuple[Any, ...], words: int, symbol: str) -> bytes:
    """An object file whose only public symbol is the entry point of a Numba dispatcher."""
    function.compile(signature)
    module = llvm.parse_assembly(function.inspect_llvm(signature))
    trampoline = llvm.parse_assembly(_trampoline(function.overloads[signature], words, symbol))
    trampoline.triple, trampoline.data_layout = module.triple, module.data_layout
    module.link_in(trampoline)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol and not value.name.startswith("llvm."):
            value.linkage = "internal"
    machine, tuning = _machine(), llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def _trampoline(compiled: Any, count: int, symbol: str) -> str:
    """The IR of an entry point that calls a compiled function with so many words."""
    module = ir.Module()
    callee = compiled.target_context.declare_function(module, compiled.fndesc)
    result, error, *parameters = callee.function_type.args
    builder = ir.IRBuilder(ir.Function(module, ENTRY, symbol).append_basic_block())
    words, *range_and_thread = builder.function.args
    values = [
        builder.load(builder.bitcast(builder.gep(words, [_WORD(index)]), kind.as_pointer()))
        for index, kind in enumerate(parameters[:count])
    ]
    values += range_and_thread[: len(parameters) - count]
    builder.call(callee, [builder.alloca(result.pointee), builder.alloca(error.pointee), *values])
    builder.ret_void()
    return str(module)


def assemble(text: str) -> bytes:
    """An object file from IR that needs no optimizer."""
    module, machine = llvm.parse_assembly(text), _machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return bytes(machine.emit_object(module))


def load_entry(code: bytes, symbol: str) -> int:
    """The address of the entry point in an object file."""
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return int(_engine().get_function_address(symbol))

"""Products of 16-bit integers, which come in pairs: two to each lane of a vector of words.

They become `pmaddwd` on x86, which LLVM joins with its addition where the processor has VNNI, and `smlal` on Arm.
"""

from typing import Any

from llvmlite import ir
from numba import types

from mila.backend.cpu.codegen.native import FEATURES, LANES, REGISTERS
from mila.backend.cpu.codegen.pointers import I16, I32, builtin, element_at
from mila.backend.cpu.codegen.values import intrinsic, spread
from mila.backend.cpu.codegen.vectors import REALS, WORDS, VectorType

LARGEST = 32767
_X86 = [("+avx512bw", 16, "avx512.pmaddw.d.512"), ("+avx2", 8, "avx2.pmadd.wd"), ("+sse2", 4, "sse2.pmadd.wd")]
_PAIRWISE = next(((lanes, name) for feature, lanes, name in _X86 if feature in FEATURES and lanes <= LANES), None)
_SUMS = VectorType(types.int32, I32, LANES if _PAIRWISE else 2 * LANES)
"""Without an instruction that adds a pair's products, each has a sum of its own until the end."""
SPAN = LANES * (REGISTERS // 16) if _PAIRWISE else LANES
"""The columns whose sums fit into the registers."""
_HALVES = ir.VectorType(I16, 2 * LANES)
_ROUNDER = 1.5 * 2**23
"""Adding it leaves the nearest integer in a float's low bits."""


def _picked(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))


def _products(builder: Any, a: Any, b: Any) -> Any:
    if _PAIRWISE is None:
        return builder.mul(builder.sext(a, _SUMS.machine), builder.sext(b, _SUMS.machine))
    lanes, name = _PAIRWISE
    if (count := a.type.count) == 2 * lanes:
        return intrinsic(builder, f"x86.{name}", ir.VectorType(I32, lanes), a, b)
    halves = range(count // 2), range(count // 2, count)
    low, high = (_products(builder, _picked(builder, a, a, half), _picked(builder, b, b, half)) for half in halves)
    return _picked(builder, low, high, range(count // 2))


@builtin(lambda: _SUMS)
def no_sums(builder: Any, context: Any, signature: Any) -> Any:
    return _SUMS.machine(None)


@builtin(lambda sums, factor, vector: sums)
def add_product(builder: Any, context: Any, signature: Any, sums: Any, factor: Any, vector: Any) -> Any:
    """`sums + factor * vector`, for floats. For a pair and a vector of pairs, it adds both products of each lane."""
    factors = spread(builder, factor, LANES)
    if signature.args[0] is REALS:
        return builder.fadd(sums, builder.fmul(factors, vector, flags=("contract",)), flags=("contract",))
    return builder.add(sums, _products(builder, builder.bitcast(factors, _HALVES), builder.bitcast(vector, _HALVES)))


@builtin(lambda sums: REALS)
def summed(builder: Any, context: Any, signature: Any, sums: Any) -> Any:
    if _PAIRWISE is None:
        sums = builder.add(*(_picked(builder, sums, sums, range(first, 2 * LANES, 2)) for first in (0, 1)))
    return builder.sitofp(sums, REALS.machine)


@builtin(lambda a, b: WORDS)
def subtract_pairs(builder: Any, context: Any, signature: Any, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.sub(builder.bitcast(a, _HALVES), builder.bitcast(b, _HALVES)), WORDS.machine)


@builtin(lambda pointer, index, values: types.none)
def store_as_pairs(builder: Any, context: Any, signature: Any, pointer: Any, index: Any, values: Any) -> None:
    """Rounds floats of at most `LARGEST`, and writes them as `LANES / 2` words."""
    bits = builder.bitcast(builder.fadd(values, REALS.machine(_ROUNDER)), WORDS.machine)
    halves = builder.trunc(bits, ir.VectorType(I16, LANES))
    address = element_at(builder, context, signature, pointer, index)
    builder.store(halves, builder.bitcast(address, halves.type.as_pointer()), align=4)

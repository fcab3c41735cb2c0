"""Brings what a kernel needs next into the cache, a share before each tile of the product that it computes meanwhile.

A core has few misses in flight, so prefetching all of it at once would wait for memory as long as reading it does.
"""

from typing import TypeAlias

from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.pointers import Floats, Ints, address_of, element_bytes, pointer_to, prefetch
from mila.backend.cpu.operations.matrices import Matrix

LINE = 16
"""The floats of a cache line."""
_SLOTS = 4
_ADDRESS, _STEP, _RUNS, _LENGTH, _FIELDS = range(5)
LOOKAHEAD = _SLOTS * _FIELDS

Lookahead: TypeAlias = Ints
"""`LOOKAHEAD` words. Each slot holds what is left of one matrix, as runs of floats. Lower slots are served first."""


@helper
def emptied(ahead: Lookahead) -> Lookahead:
    for slot in range(_SLOTS):
        ahead[slot * _FIELDS + _RUNS] = 0
    return ahead


@helper
def expect(ahead: Lookahead, slot: int, matrix: Matrix, rows: int, cols: int) -> None:
    """Replaces what the slot held. The matrix may reach past its buffer, since a prefetch cannot fault."""
    step, runs, length = (matrix.row_step, rows, cols) if matrix.col_step == 1 else (matrix.col_step, cols, rows)
    entry = ahead + slot * _FIELDS
    size = element_bytes(matrix.data)
    entry[_ADDRESS], entry[_STEP] = address_of(matrix.data), step * size // 4
    entry[_RUNS], entry[_LENGTH] = runs if length else 0, (length * size + 3) // 4


@helper
def prefetch_run(start: Floats, count: int) -> None:
    line = 4 * LINE // element_bytes(start)
    while count > 0:
        prefetch(start, 0)
        start, count = start + line, count - line


@helper
def fetch_some(ahead: Lookahead, budget: int) -> None:
    """Fetches whole runs, until they make `budget` elements."""
    for slot in range(_SLOTS):
        entry = ahead + slot * _FIELDS
        runs = entry[_RUNS]
        if runs > 0:
            run, step, length = pointer_to("float32", entry[_ADDRESS]), entry[_STEP], entry[_LENGTH]
            while runs and budget > 0:
                prefetch_run(run, length)
                run, runs, budget = run + step, runs - 1, budget - max(length, LINE)
            entry[_ADDRESS], entry[_RUNS] = address_of(run), runs

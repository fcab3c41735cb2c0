"""Runs the cases in each precision of each device, and prints a table of their errors."""

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from mila import config
from mila.backend.core import cache
from mila.backend.core.cores import usable_cores
from mila.backend.policy import device, get_context
from mila.conformance.case import Case, Results
from mila.conformance.cases import CASES

TOLERANCES = {"float32": 1e-4, "tf32": 4e-3, "float16": 4e-3, "bfloat16": 3e-2}
"""As shares of a result's largest value."""
_MOST_PROCESSES = 4
"""Nearly all of the time goes to compiling. Each process takes some of a GPU's memory."""
_WIDTH = 10


class Column(NamedTuple):
    device: str
    precision: str


class Outcome(NamedTuple):
    error: float
    complaint: str = ""

    def __str__(self) -> str:
        return "FAILED" if self.complaint else f"{self.error:.0e}"


def check(devices: Sequence[str]) -> bool:
    """Whether all agree."""
    columns = [Column(name, kind) for name in devices for kind in TOLERANCES if get_context(name).supports(kind)]
    print("Each number is a kernel's largest error, as a share of the largest value. Compiling them takes a minute.\n")
    for heading in zip(*columns, strict=True):
        _show("", heading)
    complaints, count = [], 0
    for case, row in zip(CASES, _rows(columns), strict=True):
        _show(case.name, [row.get(column, "") for column in columns])
        count += len(row)
        for column, outcome in row.items():
            if outcome.complaint:
                complaints.append(f"{case.name}, on {column.device} in {column.precision}: {outcome.complaint}")
    verdict = f"{len(complaints)} of {count} comparisons failed." if complaints else f"All {count} comparisons agree."
    print("", *complaints, verdict, sep="\n")
    return not complaints


def _show(title: str, cells: Sequence[object]) -> None:
    indent = max(len(case.name) for case in CASES)
    print(title.ljust(indent) + "".join(str(cell).rjust(_WIDTH) for cell in cells), flush=True)


def _rows(columns: Sequence[Column]) -> Iterator[dict[Column, Outcome]]:
    """A case goes to another process by its number, since a copy of an op would be another op."""
    row_of, processes = partial(_outcomes, columns), min(usable_cores(), _MOST_PROCESSES)
    if processes == 1:
        yield from map(row_of, range(len(CASES)))
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), cache.compile_quietly) as pool:
        yield from pool.map(row_of, range(len(CASES)))


def _outcomes(columns: Sequence[Column], number: int) -> dict[Column, Outcome]:
    case = CASES[number]
    expected = case.expected()
    return {at: _outcome(case, at, expected) for at in columns if get_context(at.device).supports(case.needs)}


def _outcome(case: Case, column: Column, expected: Results) -> Outcome:
    uses_tf32 = column.precision == "tf32"
    config.set_tf32(uses_tf32)
    try:
        with device(column.device):
            error = _largest_error(case.results("float32" if uses_tf32 else column.precision), expected)
    except Exception as failure:  # The other cases still tell how far the damage goes.
        return Outcome(math.nan, repr(failure))
    allowed = max(TOLERANCES[column.precision], case.tolerance)
    return Outcome(error, "" if error <= allowed else f"an error of {error:.1e}, where {allowed:.0e} is allowed")


def _largest_error(found: Results, expected: Results) -> float:
    """NaN if any value is."""
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.abs(got.astype("float64") - want).max() / np.abs(want).max() for got, want in pairs]))

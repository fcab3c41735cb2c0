"""A prefetch leaves no trace, so these read what the lookahead has left to fetch."""

import numpy as np
import pytest

import mila
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.operations import lookahead
from mila.backend.cpu.operations.matrices import Matrix


@kernel
def fetch(ahead, data, rows, cols, budget, first, last):
    lookahead.emptied(ahead)
    lookahead.expect(ahead, 1, Matrix(data, 1, 1000), rows, cols)
    lookahead.expect(ahead, 0, Matrix(data, 1000, 1), rows, cols)
    lookahead.fetch_some(ahead, budget)


@pytest.mark.parametrize(
    ("rows", "cols", "budget", "runs_left"),
    [
        (20, 50, 0, [20, 50]),
        (20, 50, 101, [17, 50]),
        (20, 50, 1040, [0, 48]),
        (20, 50, 1 << 40, [0, 0]),
        (20, 1, 32, [18, 1]),
        (20, 0, 0, [0, 0]),
    ],
)
def test_lower_slots_come_first_and_a_budget_bounds_the_work(rows, cols, budget, runs_left):
    with mila.device("cpu"):
        context = mila.backend.get_context()
    ahead = context.from_numpy(np.full(lookahead.LOOKAHEAD, 7, "int64"))
    context.for_ranges(1, fetch, ahead, context.null("float32"), rows, cols, budget, nanoseconds=1)
    assert context.read(ahead)[lookahead._RUNS :: lookahead._FIELDS].tolist() == [*runs_left, 0, 0]

import contextlib
import itertools
import threading

import numpy as np
import pytest

import mila
from mila import ops
from mila.backend.core.faults import NotFiniteError
from mila.graph import faults, primitives


@pytest.mark.parametrize("size", [1, 7, 64, 4099, 70_001])
@pytest.mark.parametrize("bad", [-0.25, 1.5, np.nan, np.inf])
def test_a_value_outside_its_bounds_is_found_anywhere(run, size, bad):
    def checked(x):
        faults.require_within(ops.convert_to_tensor(x), 0, 1, "Got <value>.")
        return ops.sum(x)

    checked, good = run(checked), np.linspace(0, 1, size, dtype="float32")
    assert float(checked(good)) == pytest.approx(good.sum(), rel=1e-4)
    for place in {0, size // 2, size - 1}:
        with pytest.raises(ValueError, match=rf"^Got {bad}\.$"):
            float(checked(np.where(np.arange(size) == place, np.float32(bad), good)))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-2, 1), (-1, 0), (0.5, 2), (-2, -0.5)])
def test_bounds_hold_on_either_side_of_zero(device, low, high):
    numbers = np.array([-np.nan, -np.inf, -2, -1.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2, np.inf, np.nan], "float32")
    for number, other in itertools.product(numbers, (low, high)):
        x = ops.convert_to_tensor(np.array([other] * 40 + [number], "float32"))
        with contextlib.nullcontext() if low <= number <= high else pytest.raises(ValueError, match=f"Got {number:g}"):
            faults.require_within(x, low, high, "Got <value>.")
            x.numpy()


def test_a_condition_shows_its_offending_value_also_if_that_is_zero(run):
    def positive(x):
        faults.require(x > 0, "Got <value>.", x)
        return x * 1

    assert run(positive)(ops.array([1, 2])).numpy().tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"Got 0\."):
        run(positive)(ops.array([1, 0])).numpy()


def test_the_tensor_that_is_not_finite_is_named(device):
    named = [("a", ops.ones(5)), ("empty", ops.ones(0)), ("b", ops.array([1, -np.inf], "float16"))]
    with pytest.raises(NotFiniteError, match=r"^b is -inf\."):
        faults.require_finite(named)


def test_a_program_with_a_failed_check_changes_no_variable(device):
    total = mila.Variable(0.0)

    @mila.jit
    def add(x):
        total.assign_add(x)
        faults.require_within(x, 0, 1, "Too much.")

    add(np.float32(1))
    with pytest.raises(ValueError, match="Too much"):
        add(np.float32(2))
        total.numpy()
    add(np.float32(0.5))
    assert float(total) == 1.5


def test_a_check_in_an_untaken_branch_passes(device):
    def root(x):
        faults.require_within(x, 1, 9, "Outside.")
        return ops.sqrt(x)

    function = mila.jit(lambda x: ops.cond(x > 0, lambda: root(x), lambda: -x))
    assert [float(function(np.float32(x))) for x in (4, -3)] == [2, 3]


@pytest.mark.parametrize(
    "value, dtype", [(0.5, "float32"), (np.nan, "float32"), (2**32 + 1, "int64"), (2**31, "uint32")]
)
def test_ids_that_int32_cannot_hold_are_refused(run, value, dtype):
    assert run(primitives.as_ids)(ops.array([3], dtype)).numpy().tolist() == [3]
    with pytest.raises(ValueError, match="whole numbers"):
        run(primitives.as_ids)(ops.array([3, value], dtype)).numpy()


def test_a_fault_is_raised_to_its_own_caller_and_stops_no_other(device):
    table, count = ops.ones((3, 2)), mila.Variable(0)

    def look_up(ids):
        count.assign_add(1)
        return ops.take(table, ids, 0)

    function, call = mila.jit(look_up), threading.Event()
    compiled, inputs = function.prepare(np.array([7], "int32"))
    compiled.program.run(inputs, call)
    assert function(np.array([1], "int32")).numpy().tolist() == [[1, 1]]
    assert int(count) == 1
    with pytest.raises(ValueError, match="got 7"):
        compiled.program.context.raise_fault(call)
    compiled.program.context.raise_fault(call)

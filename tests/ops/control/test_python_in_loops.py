"""A function that relies on Python gives in a traced loop what it gives in a Python one."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops

ROWS = np.arange(80, dtype="float32").reshape(40, 2)
STAY_LOOPS = {
    "cube": lambda i, x: x + (1000 * i) ** 3 / 1e9,
    "thirds": lambda i, x: x + i / 3 * 0.1,
    "decay": lambda i, x: x + 0.9**i,
    "floors": lambda i, x: x + (-i // 3) * (7 % (i + 1)) + abs(5 - i) % 4 + (i * 0.7) // 2,
    "large": lambda i, x: x + i * 2**40,
    "flags": lambda i, x: x + (i > 3) * 2 + (i == 5) + ops.where((i > 1) & (i != 7), x * 0, 1),
    "numpy": lambda i, x: x + np.float32(2) * i,
    "row": lambda i, x: x + ops.cast(ops.array(ROWS)[i - 1] + ops.slice(ROWS, [i, 0], [1, 2])[0], x.dtype),
    "branch": lambda i, x: ops.cond(i % 2 == 0, lambda: x + i, lambda: x - 1),
    "nested": lambda i, x: ops.fori_loop(0, 3, lambda j, x: x + i * 3 + j, x),
}
ARE_UNROLLED = {
    "key": lambda i, x: x + {0: 1, 1: 2}.get(i % 3, 100),
    "member": lambda i, x: x + (10 if i in {1, 5} else 1),
    "name": lambda i, x: x + {"w1": 5}.get(f"w{i}", 1),
    "text": lambda i, x: x + len(str(i)),
    "doubling": lambda i, x: x + 2**i,
    "halving": lambda i, x: x + 2**-i,
    "beyond 64 bits": lambda i, x: x + (i + 1) ** 13 / 1e20,
    "math": lambda i, x: x + math.sqrt(i) + np.sin(i),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", STAY_LOOPS | ARE_UNROLLED)
def test_the_index_computes_as_a_python_number(name, dtype, device):
    function, calls = (STAY_LOOPS | ARE_UNROLLED)[name], []

    def loop(x):
        return ops.fori_loop(0, 40, lambda i, x: calls.append(1) or function(i, x), x)

    found = mila.jit(loop)(ops.zeros(2, dtype))
    assert (len(calls) == 1) == (name in STAY_LOOPS)
    assert found.dtype == dtype
    assert_allclose(found, loop(ops.zeros(2, dtype)), rtol=1e-6 if dtype == "float32" else 1e-13)


@pytest.mark.parametrize("name", STAY_LOOPS | ARE_UNROLLED)
def test_so_it_does_in_a_functional_model(name):
    function, inputs = (STAY_LOOPS | ARE_UNROLLED)[name], mila.Input((2,))
    model = mila.Model(inputs, ops.fori_loop(0, 33, function, inputs))
    assert_allclose(model.predict(ROWS[:1]), ops.fori_loop(0, 33, function, ops.array(ROWS[:1])), rtol=1e-6)


def test_a_layer_takes_the_index():
    class Shift(layers.Layer):
        def call(self, x, by):
            calls.append(1)
            return x + by / 2

    shift, calls = Shift(), []
    assert_allclose(mila.jit(lambda x: ops.fori_loop(0, 9, lambda i, x: shift(x, i), x))(ops.zeros(1)), [18])
    assert len(calls) < 3


def from_iterator():
    values = iter([1.0, 1.0, 1.0, 50.0])
    return lambda: next(values)


def from_list():
    values = [1.0, 1.0, 1.0, 50.0]
    return lambda: values.pop(0)


def from_methods():
    pop, count = [1.0, 1.0, 1.0, 44.0].pop, itertools.count().__next__
    return lambda: pop(0) + count()


def from_bound_list():
    pop = [1.0, 1.0, 1.0, 50.0].pop
    return lambda: pop(0)


def from_count():
    count = 0

    def value():
        nonlocal count
        count += 1
        return 1.0 if count < 4 else 50.0

    return value


SOURCES = from_iterator, from_list, from_methods, from_bound_list, from_count


def from_generator():
    return np.random.default_rng(0).random


@pytest.mark.parametrize("source", [*SOURCES, from_generator])
def test_each_turn_sees_what_the_last_one_changed(source):
    def sums(x):
        value = source()
        return ops.scan(lambda total, _: (total + value(), total + 1), x, length=4)[0]

    assert_allclose(mila.jit(sums)(ops.zeros(())), sums(ops.zeros(())), rtol=1e-6)


@pytest.mark.parametrize("source", SOURCES)
def test_so_does_each_turn_in_a_functional_model(source):
    value, inputs = source(), mila.Input((2,))
    model = mila.Model(inputs, ops.fori_loop(0, 4, lambda _, x: x + value(), inputs))
    assert_allclose(model.predict(ROWS), ROWS + 53)


def differences(rows):
    last = {"row": rows[0] * 0}

    def turn(row):
        difference, last["row"] = row - last["row"], row
        return difference

    return ops.map(turn, rows)


def history(rows):
    sums = [rows[0] * 0]
    return ops.map(lambda row: sums.append(sums[-1] + row) or sums[-1], rows)


def counted(rows):
    seen = []
    return ops.map(lambda row: seen.append(row) or row, rows) / len(seen)


@pytest.mark.parametrize("function", [differences, history, counted])
def test_a_turn_may_keep_tensors_in_python(function):
    assert_allclose(mila.jit(function)(ROWS), function(ops.array(ROWS)))


def test_an_iterator_from_outside_loses_nothing():
    value = from_iterator()
    assert float(mila.jit(lambda x: ops.fori_loop(0, 4, lambda _, x: x + value(), x))(ops.zeros(()))) == 53


def test_a_count_that_a_call_resets_is_right_after_its_loop():
    class Mean(layers.Layer):
        def call(self, rows):
            self.turns = 0
            return ops.scan(self.add, ops.zeros(2), rows)[0] / self.turns

        def add(self, total, row):
            self.turns += 1
            return total + row, None

    assert_allclose(mila.jit(Mean())(ROWS), ROWS.mean(0))

"""Loops and branches. Each case makes its layers, and gives a function of a batch of shape (rows, steps, 3)."""

from collections import namedtuple

import numpy as np

import mila
from mila import layers, ops

Sums = namedtuple("Sums", "total count")


def by_time(x):
    return ops.transpose(x, (1, 0, 2))


def cond_with_a_shared_layer():
    shared, inner = layers.Dense(3, "tanh"), layers.Dense(3)

    def function(x):
        y = shared(x)
        return ops.cond(ops.mean(x) > 0, lambda: inner(shared(y)) + x, lambda: y)

    return function


def cond_with_constants_and_none():
    def function(x):
        sums = ops.sum(x, (0, 1))
        found = ops.cond(
            sums[0] > 0,
            lambda: {"row": sums, "scale": 2.0, "none": None},
            lambda: {"scale": sums[1], "row": np.arange(3, dtype="float32"), "none": None},
        )
        assert found["none"] is None
        return x * found["scale"] + found["row"]

    return function


def switch_with_operands():
    dense = layers.Dense(3)
    branches = [lambda x, k: dense(x) * k, lambda x, k: x[:, ::-1], lambda x, k: ops.cumsum(x, 1), lambda x, k: x]
    return lambda x: ops.switch(ops.cast(ops.round(x[0, 0, 0] * 2), "int32"), branches, x, 3)


def scan_with_nests():
    dense = layers.Dense(3, "tanh")

    def step(sums, x):
        total = dense(sums.total + x["a"] * x["b"])
        return Sums(total, sums.count + 1), (total, None)

    def function(x):
        xs = {"a": by_time(x), "b": ops.cos(by_time(x))}
        last, (totals, none) = ops.scan(step, Sums(ops.zeros_like(x[:, 0]), 0.0), xs, reverse=True)
        assert none is None
        return by_time(totals) + last.total[:, None] / last.count

    return function


def scan_by_length():
    return lambda x: ops.sum(ops.scan(lambda c, _: (ops.sin(c), c), x, length=3)[1], 0)


def fori_loop_with_its_index():
    dense = layers.Dense(3, "tanh")
    return lambda x: ops.fori_loop(1, 4, lambda i, v: dense(v) / i + x, x)


def fori_loop_that_picks_layers():
    each = [layers.Dense(width) for width in (4, 2, 3)]
    return lambda x: ops.fori_loop(0, 3, lambda i, v: each[i](v), x)


def while_loop_with_a_maximum():
    dense = layers.Dense(3, "tanh")

    def function(x):
        going = lambda n, v: n < ops.abs(x[0, 0, 0]) * 4  # noqa: E731
        turns, y = ops.while_loop(going, lambda n, v: (n + 1, dense(v)), (0.0, x), maximum_iterations=3)
        return y + turns

    return function


def map_over_rows():
    dense = layers.Dense(3)
    return lambda x: ops.map(lambda row: dense(row) - ops.mean(x, 0), x)


def vectorized_map_over_pairs():
    return lambda x: ops.vectorized_map(lambda pair: pair[0] * ops.mean(pair[1]), (x, x + 1))


def nested():
    dense = layers.Dense(3, "tanh")

    def function(x):
        def step(carry, now):
            new = ops.cond(now[0] > 0, lambda: dense((carry + now)[None])[0], lambda: carry - ops.mean(x))
            return new, new

        return ops.map(lambda row: ops.scan(step, ops.zeros(3), row)[1], x)

    return function


def unbounded_loops():
    """These have no gradient."""

    def function(x):
        halved = ops.while_loop(lambda v: ops.max(ops.abs(v)) > 0.3, lambda v: v / 2, x)
        return ops.fori_loop(0, ops.sum(ops.cast(x[0] > 0, "int32")), lambda i, v: v + 1, halved)

    return function


TRAINABLE = [
    cond_with_a_shared_layer,
    switch_with_operands,
    scan_with_nests,
    fori_loop_with_its_index,
    fori_loop_that_picks_layers,
    while_loop_with_a_maximum,
    map_over_rows,
    nested,
]
CASES = [*TRAINABLE, cond_with_constants_and_none, scan_by_length, vectorized_map_over_pairs, unbounded_loops]


def model_of(function):
    x = mila.Input((None, 3))
    return mila.Model(x, function(x))


def batches():
    """Of several sizes. Between them they take every branch."""
    generator = np.random.default_rng(0)
    for rows, steps, first in (1, 1, -2.0), (2, 5, 0.4), (4, 1, 0.9), (1, 3, 0.0), (3, 2, 3.0):
        x = generator.standard_normal((rows, steps, 3), "float32")
        x[0, 0, 0] = first
        yield x

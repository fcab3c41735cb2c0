"""Functions `(x, w)` of a sequence (steps, 3, 4) and a matrix (4, 4), with loops and branches of every kind."""

import mila
from mila import ops
from mila.ops import fused


def recurrence(x, w):
    return ops.scan(lambda h, x: (ops.tanh(x + h @ w), h), x[0], x)


def joined_with_the_state(x, w):
    kernel = ops.concatenate([w, w.T])

    def turn(h, x):
        h = ops.tanh(ops.concatenate([x, h], axis=-1) @ kernel + w[0])
        return h, {"state": h, "again": h, "input": x, "fixed": w, "nothing": None}

    return ops.scan(turn, ops.zeros((3, 4)), x, reverse=True)


def swapping(x, w):
    return ops.scan(lambda pair, x: ((pair[1], ops.sin(pair[0] * x) @ w), None), (x[0], x[1]), x)[0]


def from_a_number(x, w):
    return ops.scan(lambda total, x: (ops.sum(total) * 0.1 + x @ w, ops.max(x)), 1, x)


def with_a_statistic(x, w):
    """The second carry has an infinite derivative, and the result does not depend on it."""
    return ops.scan(lambda c, x: ((ops.tanh(c[0] @ w + x), c[1] + ops.sqrt(0 * c[0])), None), (x[0], x[0]), x)[0][0]


def normalized(x, w):
    def turn(h, x):
        h = fused.layer_norm(ops.gelu(h @ w + x), w[0], w[1], epsilon=0.1)
        return h, ops.softmax(h)

    return ops.scan(turn, x[0], x)


def weights_by_turn(x, w):
    return ops.scan(lambda h, x: (ops.tanh(h @ (x.T @ x) / 4 + ops.relu(w @ h.T).T / 4), None), x[0], x)[0]


def nested(x, w):
    return ops.scan(lambda h, x: ops.scan(lambda h, row: (ops.tanh(h @ w + row), h * row), h, x), w[0], x)


def indexed(x, w):
    return ops.fori_loop(1, len(x), lambda i, h: ops.tanh(h @ w + x[i] * x[i - 1]) + ops.cast(i, "float32") / 9, x[0])


def indexed_in_python(x, w):
    return ops.fori_loop(0, 3, lambda i, h: [ops.sin, ops.cos, ops.tanh][i](h @ w) + x[i : i + 1, 0], x[0])


def growing(x, w):
    return ops.scan(lambda seen, x: (ops.concatenate([seen, x @ w]), ops.sum(seen)), x[0], x)


def counting_in_python(x, w):
    count = 0

    def turn(h, x):
        nonlocal count
        count += 1
        return ops.tanh(h @ w) + x / count, None

    return ops.scan(turn, x[0], x)[0]


def collecting_in_a_list(x, w):
    seen = []
    ops.scan(lambda h, x: (seen.append(h) or ops.tanh(h @ w + x), None), x[0], x)
    return seen


def filling(x, w):
    return ops.fori_loop(0, len(x), lambda i, out: ops.slice_update(out, [i, 0, 0], (x[i] @ w)[None]), 0 * x)


def counted(x, w):
    return ops.while_loop(lambda i, h: i < 5, lambda i, h: (i + 1, ops.tanh(h @ w) + x[1]), (0, x[0]))[1]


def converging(x, w):
    return ops.while_loop(lambda h: ops.max(ops.abs(h)) > 0.2, lambda h: ops.tanh(h @ w) / 3, x[0], 7)


def branching(x, w):
    return ops.cond(x[0, 0, 0] > 0, lambda: (ops.sqrt(x[0, 0, 0]) * ops.tanh(x @ w), w), lambda: (x * 2, w @ w))


def switching_in_a_loop(x, w):
    def turn(h, x):
        ways = [lambda h: ops.tanh(h @ w), lambda h: h + x, lambda h: ops.map(lambda row: ops.sin(row @ w), h * x)]
        return ops.switch(ops.argmax(x[:, 0]), ways, h), None

    return ops.scan(turn, x[0], x)[0]


def gating_in_a_loop(x, w):
    return ops.scan(
        lambda h, x: (ops.cond(x[0, 0] > 0, lambda: h * ops.sqrt(x[0, 0]), lambda: h + x @ w[:, :4]), None), x[0], x
    )[0]


def descending(x, w):
    def turn(guess, x):
        with mila.GradientTape() as tape:
            error = ops.sum(ops.square(ops.tanh(x @ guess) - x))
        return guess - 0.05 * tape.gradient(error, guess), error

    return ops.scan(turn, w * 1, x)


def mapped(x, w):
    return ops.map(lambda x: ops.logsumexp(x @ w, axis=0), x)


def vectorized(x, w):
    def one(x):
        order = ops.argsort(x[0])
        picked = ops.take(x, order, axis=1) + ops.take(w, order[:3], axis=0) + ops.take(x, [3, 1, 0, 0], axis=1)
        products = x.T @ picked + (w @ x.T) @ x + ops.cumsum(ops.pad(x, [(1, 0), (0, 0)]), axis=1)
        return ops.softmax(ops.concatenate([products, w])[::-2]), ops.var(x, axis=0)

    return ops.vectorized_map(one, x)


PROGRAMS = [value for name, value in list(globals().items()) if getattr(value, "__module__", "") == __name__]
UNROLLED = [indexed_in_python, growing, counting_in_python, collecting_in_a_list]

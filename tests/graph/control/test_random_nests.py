"""Random expressions in which loops and branches nest, compiled against eager."""

import random
from typing import NamedTuple

import pytest

from mila import ops
from mila.ops import fused
from tests.graph.control.test_against_unrolling import assert_same, with_gradients


class Scope(NamedTuple):
    """`values` are (3, 4) tensors, the innermost loop's first."""

    values: tuple
    xs: object
    w: object


FORMS = [
    lambda a, b, s: ops.tanh(a() @ s.w),
    lambda a, b, s: a() * ops.sigmoid(b()),
    lambda a, b, s: (a() + b() + s.w[1]) / 2,
    lambda a, b, s: ops.tanh(ops.concatenate([a(), b()], -1) @ ops.concatenate([s.w, s.w.T]) + s.w[1]),
    lambda a, b, s: ops.softmax(a(), axis=0),
    lambda a, b, s: ops.gelu(a() @ s.w.T + s.w[2]),
    lambda a, b, s: ops.tanh(a() @ b().T @ s.values[0]),
    lambda a, b, s: ops.take(a(), ops.argsort(s.values[-1][:, 0]), axis=0),
    lambda a, b, s: ops.stop_gradient(a()) / 2 + b(),
    lambda a, b, s: fused.layer_norm(a(), s.w[0], s.w[1], epsilon=0.5),
    lambda a, b, s: ops.scan(lambda h, x: (ops.tanh(a(h, x)), None), b(), s.xs, reverse=True)[0],
    lambda a, b, s: ops.mean(ops.scan(lambda h, x: (ops.tanh(a(h, x)), b(x, h)), s.values[0], s.xs)[1], 0),
    lambda a, b, s: ops.fori_loop(0, 3, lambda i, h: ops.tanh(a(h, s.xs[i])), b()),
    lambda a, b, s: ops.while_loop(lambda n, _: n < s.xs[0, 0, 0], lambda n, h: (n + 1, ops.sin(a(h))), (-1, b()), 3)[
        1
    ],
    lambda a, b, s: ops.vectorized_map(a, s.xs)[1],
    lambda a, b, s: ops.map(a, s.xs)[-1],
    lambda a, b, s: ops.cond(ops.sum(s.values[-1] * s.values[0]) > 0.1, a, b),
    lambda a, b, s: ops.switch(ops.argmax(s.values[-1][:, 1]), [a, b, lambda: s.values[0]]),
]


def expression(draw, depth):
    if not depth or draw.random() < 0.15:
        number = draw.randrange(3)
        return lambda s: s.values[number % len(s.values)]
    form, operands = draw.choice(FORMS), [expression(draw, depth - 1) for _ in range(2)]

    def within(operand, s):
        return lambda *inner: operand(s._replace(values=inner + s.values))

    return lambda s: form(*(within(operand, s) for operand in operands), s)


@pytest.mark.parametrize("seed", range(24))
def test_values_and_gradients(device, without_tf32, seed):
    inner = expression(random.Random(seed), depth=3)

    def program(xs, w):
        return ops.scan(lambda h, x: (ops.tanh(inner(Scope((h, x, xs[1]), xs, w))), h), xs[0], xs)

    assert_same(with_gradients(program, order=1), seeds=[seed], steps=3)

"""A Hypothesis strategy for random programs of ops. A program is lines of Python, so a failure prints as its repro."""

import math
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

from mila import ops
from mila.backend import Spec
from mila.graph.trace import Trace

LENGTHS = (3, 2, 1, 4, 5, 8, 17, 33)
LARGEST = 20_000
UNARY = "tanh relu gelu sigmoid silu softplus negative abs square sin erf elu softsign stop_gradient copy".split()  # noqa: SIM905


@dataclass
class Program:
    """Its sources are arguments `x…`, variables `w…` and constants `c…`, with shapes and, for ids, bounds."""

    sources: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    assignments: list = field(default_factory=list)

    def arrays(self, seed):
        generator = np.random.default_rng(seed)
        return {
            name: generator.standard_normal(shape, "float32") if ids is None else generator.integers(ids, size=shape)
            for name, (shape, ids) in self.sources.items()
        }

    def evaluate(self, sources):
        names = {"ops": ops, **sources}
        exec("\n".join(self.lines), names)
        return names


class Writer:
    """Draws expressions that fit the shapes so far, which it finds by tracing."""

    def __init__(self, draw):
        self.draw, self.program, self.trace = draw, Program(), Trace()
        self.names, self.shapes = {"ops": ops}, {}

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def length(self):
        return self.one_of(*LENGTHS)

    def source(self, shape, ids=None):
        name = f"{self.one_of(*('xc' if ids else 'xwwc'))}{len(self.program.sources)}"
        self.program.sources[name] = tuple(shape), ids
        self.names[name] = self.trace.input(Spec(tuple(shape), "int32" if ids else "float32"))
        if not ids:
            self.shapes[name] = tuple(shape)
        return name

    def like(self, shape):
        return self.one_of(*(name for name in self.shapes if self.shapes[name] == tuple(shape)), None) or self.source(
            shape
        )

    def partner(self, shape):
        return self.like(self.one_of(shape, shape, shape[-1:], (), (*shape[:-1], 1), (2, *shape)))

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)

    def part(self, length):
        start, stop = (self.one_of("", self.integer(-length - 1, length + 1)) for _ in range(2))
        position = self.integer(-length, length - 1) if length else ":"
        return self.one_of(":", f":{stop}", f"{start}:{stop}:{self.one_of(1, 2, -1, -3)}", position)

    def add_line(self):
        recent = list(reversed(self.shapes))
        x = self.one_of(recent[0], self.one_of(*recent))
        shape = self.shapes[x]
        fitting = [form for form, rank in FORMS.items() if len(shape) >= rank and (0 not in shape or rank < 2)]
        expression = self.one_of(*fitting)(self, x, shape)
        with self.trace.active():
            try:
                value = eval(expression, self.names)
            except ValueError:  # Such as the largest of nothing.
                return
        if value.size <= LARGEST and value.ndim <= 5:
            name = f"v{len(self.program.lines)}"
            self.names[name], self.shapes[name] = value, value.shape
            self.program.lines.append(f"{name} = {expression}")

    def add_assignment(self, variable):
        shape = self.shapes[variable]
        value = self.one_of(*(name for name in self.shapes if math.prod(self.shapes[name]) == math.prod(shape)))
        forms = f"{variable} - 0.1 * ops.tanh(d{variable})", value, f"ops.flip({value})", f"ops.transpose({variable})"
        self.program.assignments.append(f"{variable}.assign(ops.reshape({self.one_of(*forms)}, {shape}))")


FORMS = {}
"""Functions that write an expression of a tensor, each with the least rank that it takes."""


def form(rank):
    return lambda function: FORMS.setdefault(function, rank)


@form(0)
def unary(w, x, shape):
    return f"ops.{w.one_of(*UNARY)}({x})"


@form(0)
def binary(w, x, shape):
    a, b = w.draw(st.permutations([x, w.one_of(w.partner(shape), 1, 0, 0.5)]))
    return w.one_of(f"{a} + {b}", f"{a} * {b}", f"{a} - {b}", f"{a} / (ops.square({b}) + 1)", f"ops.maximum({a}, {b})")


@form(0)
def residual(w, x, shape):
    return f"{w.like(shape)} + {x}"


@form(0)
def selection(w, x, shape):
    chosen, other = w.source(w.one_of(shape, ()), ids=2), w.like(shape)
    branch = f"ops.cond(ops.sum({chosen}) % 2, lambda: ops.tanh({x}), lambda: {x} * {other})"
    return w.one_of(f"ops.where({chosen}, {x}, {other})", branch)


@form(1)
def reduction(w, x, shape):
    axes = w.one_of(w.axis(shape), None, tuple(range(0, len(shape), 2)))
    return f"ops.{w.one_of('sum', 'mean', 'max', 'var', 'logsumexp')}({x}, {axes}, {w.one_of(False, True)})"


@form(1)
def along_an_axis(w, x, shape):
    return f"ops.{w.one_of('softmax', 'log_softmax', 'cumsum', 'flip')}({x}, {w.axis(shape)})"


@form(1)
def rearrangement(w, x, shape):
    order = w.draw(st.permutations(range(len(shape))))
    return w.one_of(
        f"ops.transpose({x}, {order})",
        f"ops.reshape({x}, {[shape[axis] for axis in order]})",
        f"ops.roll({x}, {w.integer(-9, 9)}, {w.axis(shape)})",
        f"ops.pad({x}, {[(w.integer(0, 2), w.integer(0, 2)) for _ in shape]})",
        f"ops.repeat({x}, 2, {w.axis(shape)})",
    )


@form(1)
def window(w, x, shape):
    return f"{x}[{', '.join(str(w.part(length)) for length in shape)}]"


@form(1)
def joining(w, x, shape):
    axis = w.axis(shape)
    split = f"ops.split({x}, [{w.integer(0, shape[axis])}], {axis})[{w.integer(0, 1)}]"
    return w.one_of(f"ops.concatenate([{x}, {w.like(shape)}], {axis})", f"ops.stack([{w.like(shape)}, {x}])", split)


@form(1)
def dense(w, x, shape):
    width = w.one_of(shape[-1], w.length())
    tied = w.one_of(False, True)
    kernel = f"ops.transpose({w.like((width, shape[-1]))})" if tied else w.like((shape[-1], width))
    return f"ops.{w.one_of('copy', 'relu', 'gelu')}({x} @ {kernel} / 4 + {w.like((width,))})"


@form(1)
def segments(w, x, shape):
    return f"ops.segment_sum({x}, {w.source(shape[:1], ids=5)} - 1, 3)"


@form(2)
def product(w, x, shape):
    return w.one_of(f"{x} @ ops.swapaxes({x}, -1, -2) / 4", f"{x} @ {w.like((*shape[:-2], shape[-1], w.length()))} / 4")


@form(2)
def picking(w, x, shape):
    axis = w.axis(shape)
    return f"ops.take({x}, {w.source(w.one_of((), (3,), (2, 5)), ids=shape[axis])}, {axis})"


@form(2)
def updating(w, x, shape):
    block = (w.integer(1, shape[0]), *shape[1:])
    start = w.source((), ids=shape[0] - block[0] + 1)
    scattered = f"ops.scatter_update({x}, {w.source((block[0], 1), ids=shape[0])}, {w.like(block)})"
    return w.one_of(f"ops.slice_update({x}, [{start}{', 0' * (len(shape) - 1)}], {w.like(block)})", scattered)


@form(2)
def steps(w, x, shape):
    return f"ops.fori_loop(0, {min(shape[1], 6)}, lambda t, h: ops.tanh(h + {x}[:, t]), {x}[:, -1])"


@form(2)
def loss(w, x, shape):
    return f"ops.sparse_categorical_crossentropy({w.source(shape[:-1], ids=shape[-1])}, {x}, from_logits=True)"


@form(3)
def convolution(w, x, shape):
    kernel = w.like((*(w.integer(1, 3) for _ in shape[2:]), shape[-1], w.length()))
    settings = f"{w.integer(1, 2)}, {w.one_of('same', 'valid')!r}"
    return w.one_of(f"ops.relu(ops.conv({x}, {kernel}, {settings}) / 4)", f"ops.average_pool({x}, 2, {settings})")


@form(4)
def attention(w, x, shape):
    return f"ops.dot_product_attention({x}, {w.like(shape)}, {w.like(shape)}, is_causal={w.one_of(False, True)})"


@st.composite
def programs(draw):
    writer = Writer(draw)
    writer.source([writer.length() for _ in range(writer.one_of(2, 3, 1, 0))] + [2] * writer.one_of(0, 0, 1))
    for _ in range(writer.one_of(4, 8, 14)):
        writer.add_line()
    *earlier, last = writer.shapes
    computed = [name for name in writer.shapes if name[0] == "v"]
    writer.program.outputs = [
        *computed[-1:],
        *draw(st.lists(st.sampled_from([last, *earlier]), min_size=1, max_size=3)),
    ]
    variables = [name for name in writer.shapes if name[0] == "w"]
    for variable in draw(st.lists(st.sampled_from(variables), max_size=4)) if variables else ():
        writer.add_assignment(variable)
    return writer.program

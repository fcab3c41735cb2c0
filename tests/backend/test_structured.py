"""Each kernel against its op's body in float64, forward and backward, at sizes that divide nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import mila
from mila import dtypes, ops, tree
from mila.compiler import passes
from mila.ops.fused.normalization import batch_norm, moments
from mila.ops.structured import geometry
from mila.ops.structured.recurrence import gru, lstm
from mila.ops.structured.windows import convolution, convolution_transpose, pool
from tests.backend.guards import guarded

TOLERANCE = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


@dataclass
class Case:
    name: str
    function: Callable
    shapes: list
    """For each input, its shape, or None, or its value. The last `wide` inputs are at least float32."""
    wide: int = 0
    halves: bool = False

    def __str__(self):
        return self.name

    def inputs(self, dtype):
        rng = np.random.default_rng(0)

        def draw(shape):
            return (rng.standard_normal(shape) / 2).astype(dtypes.NUMPY[dtype])

        return [draw(shape) if isinstance(shape, tuple) else shape for shape in self.shapes]

    def run(self, arrays, dtype, wanted=slice(None), seeded=1):
        """The outputs, and the gradients for random seeds. The first seed is 0 where `seeded` is."""

        def both(*inputs):
            sources = [x for x in inputs if x is not None and x.dtype != "bool"][wanted]
            with mila.GradientTape() as tape:
                tape.watch(sources)
                outputs = tree.flatten(self.function(*inputs))
            seeds = [np.random.default_rng(1).integers(-4, 5, y.shape) / 4 for y in outputs]
            seeds[0] *= seeded
            seeds = [ops.convert_to_tensor(seed, y.dtype) for seed, y in zip(seeds, outputs, strict=True)]
            return outputs + tape.gradient(outputs, sources, seeds)

        kinds = [dtype] * (len(arrays) - self.wide) + [dtypes.accumulator(dtype)] * self.wide
        inputs = [
            x if x is None or x.dtype == bool else ops.convert_to_tensor(x.astype("float64"), kind)
            for x, kind in zip(arrays, kinds, strict=True)
        ]
        return [y.numpy().astype("float64") for y in mila.jit(both)(*inputs)]


def conv(image, kernel, strides=1, padding="valid", dilation=1, *, bias=True, relu=False, twice=False, halves=False):
    rank, groups = len(kernel) - 2, image[-1] // kernel[-2]
    strides, dilation = (geometry.per_axis("test", "value", value, rank) for value in (strides, dilation))
    name = f"conv {image} {kernel} {strides} {padding} {dilation}{' relu' * relu}{' twice' * twice}"
    if isinstance(padding, str):
        padding = geometry.explicit_padding(padding, image[1:-1], kernel[:-2], strides, dilation)

    def function(x, w, b):
        settings = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups, "relu": relu}
        y = convolution(x, w, b, **settings)
        return [y, convolution(x, w, None, **settings), convolution(2 * x, w, b, **settings)] if twice else y

    return Case(name, function, [image, kernel, kernel[-1:] if bias else None], halves=halves)


def transposed(image, kernel, strides, mode, dilation=1, extra=None, halves=False):
    strides, dilation = (geometry.per_axis("test", "value", value, len(kernel) - 2) for value in (strides, dilation))
    lengths, padding = geometry.transposed_extent(mode, image[1:-1], kernel[:-2], strides, dilation, extra)

    def function(x, w):
        return convolution_transpose(x, w, lengths=lengths, strides=strides, padding=padding, dilation=dilation)

    return Case(f"transposed {image} {kernel} {strides} {mode} {dilation}", function, [image, kernel], halves=halves)


def pooling(kind, image, size, strides, mode, *, relu=False, halves=False):
    padding = geometry.explicit_padding(mode, image[1:-1], size, strides, (1,) * len(size))

    def function(x):
        return pool(x, kind=kind, size=size, strides=strides, padding=padding, relu=relu)

    return Case(f"{kind} pool {image} {size} {strides} {mode}{' relu' * relu}", function, [image], halves=halves)


def channel_moments(x):
    return [ops.ravel(statistic) for statistic in moments(x, tuple(range(x.ndim - 1)))]


def normalized(x, gamma, beta, epsilon):
    return batch_norm(x, *channel_moments(x), gamma, beta, axis=x.ndim - 1, epsilon=epsilon)


def normalization(shape, *, residual=False, gamma=True, beta=True, relu=False, halves=False):
    def function(x, skip, *parameters):
        y = normalized(x, *parameters, epsilon=1e-2)
        y = y if skip is None else y + skip
        return ops.relu(y) if relu else y, *channel_moments(ops.stop_gradient(x))

    shapes = [shape, shape if residual else None, shape[-1:] if gamma else None, shape[-1:] if beta else None]
    return Case(f"batch norm {shape} {residual=} {gamma=} {beta=} {relu=}", function, shapes, wide=2, halves=halves)


def recurrence(op, batch, steps, units, *, used=slice(None), masked=False, bias=True, halves=False):
    mask = np.random.default_rng(2).random((batch, steps)) < 0.6 if masked else None
    width, state = (4 if op is lstm else 3) * units, (batch, units)
    states, parameters = ([state, state], []) if op is lstm else ([state], [(width,) if bias else None])

    def function(kernel, *others):
        return op(*others[: len(states) + 2], kernel * min(0.25, 2 * units**-0.5), *others[len(states) + 2 :])[used]

    shapes = [(units, width), (batch, steps, width), *states, mask, *parameters]
    return Case(f"{op.name} {batch} {steps} {units} {used} {masked=}", function, shapes, halves=halves)


CASES = [
    conv((3, 9, 7, 1), (3, 3, 1, 19), relu=True),
    conv((5, 7, 6, 13), (3, 2, 13, 37), padding="same", relu=True, halves=True),
    conv((2, 9, 8, 8), (3, 3, 8, 16), 2, "same", bias=False, halves=True),
    conv((2, 7, 8, 5), (1, 1, 5, 3), 2),
    conv((2, 7, 8, 8), (1, 1, 8, 16), twice=True, halves=True),
    conv((1, 11, 10, 3), (2, 3, 3, 5), (3, 1), ((2, 0), (1, 4)), (1, 2)),
    conv((2, 5, 2), (2, 2, 3), padding=((4, 3),)),
    conv((3, 23, 7), (4, 7, 9), padding="causal", dilation=3, twice=True),
    conv((2, 4, 5, 3, 2), (3, 2, 3, 2, 5), (1, 2, 1), "same"),
    conv((2, 2, 2, 3), (5, 5, 3, 2), padding="same"),
    conv((9, 5, 5, 150), (3, 3, 150, 70), padding="same", relu=True),
    conv((7, 31, 29, 2), (2, 2, 2, 3), padding="same", twice=True),
    conv((3, 3, 3, 120), (3, 3, 120, 130), 2, "same"),
    conv((2, 6, 5, 6), (3, 2, 2, 15), padding="same", relu=True, halves=True),
    conv((3, 7, 6, 21), (3, 3, 1, 21), 2, "same", relu=True, halves=True),
    conv((2, 9, 5), (3, 1, 5), padding="same", dilation=2, twice=True),
    conv((2, 7, 6, 3), (2, 3, 1, 6), padding="same", bias=False),
    conv((3, 9, 17, 70), (3, 3, 1, 70), padding="same", twice=True, halves=True),
    conv((2, 12, 18, 6), (5, 5, 1, 6), 2, "same", twice=True, halves=True),
    conv((2, 5, 9, 4), (7, 7, 1, 4), padding="same", bias=False, halves=True),
    conv((2, 6, 11, 3), (2, 1, 1, 3), (1, 2), ((5, 4), (3, 6))),
    conv((5, 45, 10), (31, 1, 10), padding="causal", halves=True),
    conv((3, 20, 7), (4, 1, 7), 2),
    transposed((3, 4, 5, 7), (3, 3, 18, 7), 2, "same", halves=True),
    transposed((2, 5, 3), (2, 1, 3), 3, "valid"),
    transposed((2, 3, 4, 2), (3, 2, 5, 2), (2, 3), "same", extra=(1, 2)),
    transposed((1, 2, 3, 2, 3), (2, 2, 3, 2, 3), 1, "valid", dilation=2),
    pooling("max", (3, 7, 9, 19), (2, 2), (2, 2), "valid", relu=True, halves=True),
    pooling("max", (2, 8, 7, 32), (3, 3), (2, 2), "same", halves=True),
    pooling("max", (2, 11, 3), (2,), (3,), "same"),
    pooling("max", (2, 3, 5, 4, 1), (2, 3, 2), (1, 2, 2), "same", relu=True),
    pooling("average", (3, 7, 6, 19), (3, 2), (2, 1), "same", halves=True),
    pooling("average", (2, 11, 8), (4,), (4,), "valid"),
    pooling("average", (1, 3, 4, 5, 2), (2, 2, 2), (2, 2, 2), "same"),
    normalization((37, 1)),
    normalization((3, 5, 7, 19), residual=True, relu=True, halves=True),
    normalization((11, 23, 29, 16), relu=True, beta=False, halves=True),
    normalization((5, 3, 67), residual=True, gamma=False),
    recurrence(lstm, 7, 5, 19, halves=True),
    recurrence(lstm, 15, 4, 32, used=slice(1, 2), masked=True, halves=True),
    recurrence(lstm, 1, 1, 1),
    recurrence(lstm, 29, 3, 21),
    recurrence(lstm, 3, 6, 5, used=slice(0, 3, 2), masked=True),
    recurrence(lstm, 5, 3, 128),
    recurrence(lstm, 5, 3, 131, masked=True, halves=True),
    recurrence(gru, 3, 3, 150),
    recurrence(gru, 3, 4, 173, masked=True, halves=True),
    recurrence(gru, 7, 5, 19, halves=True),
    recurrence(gru, 15, 4, 32, used=slice(1, 2), masked=True, halves=True),
    recurrence(gru, 1, 1, 1, bias=False),
    recurrence(gru, 3, 6, 5, used=slice(0, 1), masked=True),
]


@pytest.mark.parametrize(
    "case, dtype",
    [(case, dtype) for case in CASES for dtype in TOLERANCE if case.halves or dtype == "float32"],
    ids=str,
)
@pytest.mark.usefixtures("without_tf32")
def test_kernel_agrees_with_body(case, dtype, device):
    arrays = case.inputs(dtype)
    # A sum within rounding of 0 may fall on either side of a ReLU, and then has no one right gradient.
    seeded = dtype == "float32" or (case.run(arrays, dtype)[0] > 0) == (case.run(arrays, "float64")[0] > 0)
    assert np.mean(seeded) > 0.99
    with guarded():
        found = case.run(arrays, dtype, seeded=seeded)
    for result, expected in zip(found, case.run(arrays, "float64", seeded=seeded), strict=True):
        np.testing.assert_allclose(result, expected, rtol=0, atol=TOLERANCE[dtype] * max(np.abs(expected).max(), 1e-2))
    if dtype == "float32":
        assert all(map(np.array_equal, found, case.run(arrays, dtype)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", [case for case in CASES if case.name.startswith("conv")], ids=str)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.usefixtures("without_tf32")
def test_cudnn_agrees_with_body(case, dtype, device, monkeypatch):
    """Convolutions this small would not reach it."""
    monkeypatch.setattr("mila.backend.cuda.operations.structured.unfolded.is_cheap", lambda *_: False)
    monkeypatch.setattr("mila.backend.cuda.operations.structured.depthwise.takes", lambda *_: False)
    test_kernel_agrees_with_body(case, dtype, device)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_depthwise_agrees_with_body_however_it_is_tiled(seed, device, monkeypatch):
    """Images this small would get tiles of one row, and one tile for each thread."""
    rng = np.random.default_rng(seed)
    rank, channels = rng.choice([1, 2, 2]), int(rng.choice([2, 5, 36, 74]))
    size, strides = rng.integers(1, 8, rank).tolist(), tuple(rng.integers(1, 3, rank).tolist())
    padding = tuple(tuple(rng.integers(0, taps + 2, 2).tolist()) for taps in size)
    lengths = [taps + int(rng.integers(20)) for taps in size]
    module = "mila.backend.cuda.operations.structured.depthwise"
    monkeypatch.setattr(f"{module}._TAIL_THREADS", int(rng.choice([1, 100, 1000])))
    monkeypatch.setattr(f"{module}._PARTS", 2)
    case = conv((3, *lengths, channels), (*size, 1, channels), strides, padding, twice=seed % 2)
    test_kernel_agrees_with_body(case, list(TOLERANCE)[seed % 3], device)


@pytest.mark.parametrize("case", {case.name.split()[0]: case for case in CASES if case.halves}.values(), ids=str)
def test_each_gradient_alone(case, device):
    arrays = case.inputs("float32")
    count = sum(x is not None and x.dtype != bool for x in arrays)
    for index, expected in enumerate(case.run(arrays, "float32")[-count:]):
        np.testing.assert_allclose(case.run(arrays, "float32", slice(index, index + 1))[-1], expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_first_of_equal_maxima_gets_the_gradient(dtype, device):
    x = ops.convert_to_tensor(np.array([1, 3, 3, 0, -np.inf, -np.inf]).reshape(1, 6, 1), dtype)
    with mila.GradientTape() as tape:
        tape.watch(x)
        y = ops.max_pool(x, 2, 1)
    assert y.numpy().ravel().tolist() == [3, 3, 3, 0, -np.inf]
    assert tape.gradient(y, x).numpy().ravel().tolist() == [0, 2, 1, 1, 1, 0]


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_survives(dtype, relu, device):
    x = ops.convert_to_tensor(np.array([np.nan, 1, 2, np.nan, 3, 4]).reshape(1, 6, 1), dtype)
    window = {"strides": (2,), "padding": ((0, 0),), "relu": relu}
    largest = pool(x, kind="max", size=(2,), **window)
    total = convolution(x, ops.ones((2, 1, 1), dtype), None, dilation=(1,), groups=1, **window)
    np.testing.assert_equal(
        [largest.numpy().ravel(), total.numpy().ravel()], [[np.nan, np.nan, 4], [np.nan, np.nan, 7]]
    )


def test_variance_is_accurate_beside_a_large_mean(device):
    x = (1e4 + np.random.default_rng(0).standard_normal((20_000, 3))).astype("float32")
    x[0] = 0.99e4
    mean, variance = channel_moments(ops.convert_to_tensor(x))
    np.testing.assert_allclose(mean, x.mean(0, "float64"), rtol=1e-6)
    np.testing.assert_allclose(variance, x.var(0, "float64"), rtol=1e-3)


def residual_block(x, w, b, gamma):
    y = ops.conv(x, w, padding="same")
    y = ops.relu(normalized(y, gamma, None, epsilon=1e-3) + x)
    return ops.max_pool(ops.relu(ops.conv(y, w) + b), 2)


def test_a_residual_block_takes_two_passes_between_its_convolutions(device):
    case = Case("block", residual_block, [(2, 7, 6, 3), (3, 3, 3, 3), (3,), (3,)])
    arrays = case.inputs("float32")
    graph = passes.optimize(mila.compiler.function.trace(residual_block, [ops.array(x).spec for x in arrays], {})[0])
    assert [(node.op.name, node.settings.get("relu")) for node in graph.nodes if node.op.name != "leading"] == [
        ("convolution", False),
        ("region", None),
        ("region", None),
        ("convolution", False),
        ("pool", True),
    ]
    with passes.without("patterns"):
        plain = case.run(arrays, "float32")
    for result, expected in zip(case.run(arrays, "float32"), plain, strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_second_derivative(device):
    def penalty(x, w, *others):
        with mila.GradientTape() as tape:
            tape.watch(x)
            y = ops.tanh(residual_block(x, w, *others))
        return ops.square(tape.gradient(y, x))

    case = Case("penalty", penalty, [(2, 5, 4, 2), (2, 2, 2, 2), (2,), (2,)])
    x, *others = case.inputs("float64")
    direction, step = np.random.default_rng(3).standard_normal(x.shape), 1e-6
    (above, *_), (below, *_) = (case.run([x + sign * step * direction, *others], "float64") for sign in (1, -1))
    seed = np.random.default_rng(1).integers(-4, 5, above.shape) / 4
    gradient = case.run([x, *others], "float32")[1]
    assert (gradient * direction).sum() == pytest.approx(((above - below) * seed).sum() / (2 * step), rel=1e-3)

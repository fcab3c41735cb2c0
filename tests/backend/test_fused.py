"""Each fused kernel against its op's body in float64, forward and backward, between guard bytes."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import mila
from mila import dtypes, ops
from mila.backend.contracts import fused as contracts
from mila.backend.core.contract import CONTRACTS
from mila.graph.op import Op
from mila.ops import fused
from tests.backend.guards import guarded

TOLERANCE = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


@dataclass
class Case:
    """An input is a shape (of normal values in the dtype under test), a function of a generator, or None."""

    op: Op
    inputs: tuple
    settings: dict = field(default_factory=dict)

    def __str__(self):
        shapes = ("x".join(map(str, x)) if isinstance(x, tuple) else "_" if x is None else "f" for x in self.inputs)
        return "-".join([self.op.name, *shapes, *map(str, self.settings.values())])

    def tensors(self, dtype):
        rng = np.random.default_rng(0)
        made = (rng.standard_normal(x) if isinstance(x, tuple) else x and x(rng) for x in self.inputs)
        return [x if x is None else ops.convert_to_tensor(x, dtype if x.dtype == "float64" else x.dtype) for x in made]


def integers(low, high, *shape):
    return lambda rng: rng.integers(low, high, shape, "int32")


def wide(*shape):
    return lambda rng: rng.standard_normal(shape, "float32")


def scaled(scale, *shape, shift=0):
    return lambda rng: scale * rng.standard_normal(shape) + shift


def probabilities(rows, classes):
    return lambda rng: rng.dirichlet(np.full(classes, 5.0), rows)


def softmax_loss(rows, width, classes=None, ignore_class=None, scale=3):
    low, classes = -1 if ignore_class == -1 else 0, classes or width
    inputs = scaled(scale, *rows, width), integers(low, classes, *rows)
    return Case(fused.softmax_cross_entropy, inputs, {"ignore_class": ignore_class, "classes": classes})


PRODUCTS = [((1, 1), 1), ((1, 300), 37), ((2, 19), 530), ((3, 5, 33), 17), ((211, 523), 45), ((256, 64), 128)]
CASES = [
    Case(fused.encoder, (integers(0, 7, 3, 11), (7, 33), (13, 33))),
    Case(fused.encoder, (integers(0, 900, 130, 40), (1000, 8), (40, 8))),
    Case(fused.encoder, (integers(0, 2, 70, 64), (3, 264), (64, 264))),
    *(Case(fused.linear, (x, (x[-1], n), (n,))) for x, n in PRODUCTS),
    *(Case(fused.linear, (x, (n, x[-1]), None), {"transposed": True}) for x, n in PRODUCTS),
    Case(fused.linear, ((2, 131), (131, 8301), (8301,))),
    Case(fused.matmul_bias_relu, ((1, 4099), (4099, 129), None)),
    *(Case(fused.matmul_bias_relu, (x, (x[-1], n), (n,))) for x, n in PRODUCTS[2:]),
    *(
        Case(
            fused.matmul_bias_gelu,
            (x, scaled(0.2, x[-1], n), (n,) if n % 2 == approximate else None),
            {"approximate": approximate},
        )
        for x, n in PRODUCTS[3:]
        for approximate in (False, True)
    ),
    *(Case(fused.gelu, (x,), {"approximate": a}) for x in ((1,), scaled(3, 37, 129), (64, 64)) for a in (False, True)),
    *(
        Case(fused.layer_norm, ((*r, c), wide(c), wide(c)), {"epsilon": 1e-5})
        for *r, c in ((3, 5), (2, 301, 33), (70, 768), (9, 5003), (3, 16384))
    ),
    Case(fused.layer_norm, (scaled(1, 5, 130, shift=20), None, None), {"epsilon": 1e-3}),
    Case(fused.residual, ((3, 1001), (3, 1001))),
    *(
        Case(fused.softmax, (scaled(4, *x),), {"axis": a})
        for x, a in (((7, 3), -1), ((3, 2049), 1), ((5, 9, 37), 1), ((40, 3), 0))
    ),
    Case(fused.softmax, (lambda _: np.array([[1e4, -1e4, 0, 1e4], [-1e4, -1e4, -1e4, -1e4]]),), {"axis": -1}),
    Case(fused.cross_entropy, (probabilities(37, 5), integers(0, 5, 37)), {"ignore_class": None}),
    Case(fused.cross_entropy, (probabilities(9, 70), integers(0, 3, 9)), {"ignore_class": 1}),
    softmax_loss((1,), 2),
    softmax_loss((301,), 7),
    softmax_loss((45,), 21, ignore_class=0),
    softmax_loss((3, 33), 10, ignore_class=-1),
    softmax_loss((70,), 128, classes=65, ignore_class=3),
    softmax_loss((5,), 50304, classes=50257),
    softmax_loss((3,), 4099),
    softmax_loss((2,), 256000),
    softmax_loss((9,), 40, scale=1e4),
]


def value_and_gradients(case, *inputs):
    """Every input is used twice, so that a compiled `backward` must also add to its gradients."""
    sources = [x for x in inputs if x is not None and dtypes.is_float(x.dtype)]
    with mila.GradientTape() as tape:
        out = case.op(*inputs, **case.settings)
        targets = [out, *(ops.sin(x) for x in sources)]
    seeds = [np.random.default_rng(1).integers(-8, 9, out.shape) / 8, *(2.0**-10 for _ in sources)]
    return [out, *tape.gradient(targets, sources, seeds)]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.usefixtures("without_tf32")
def test_kernel_matches_body(case, dtype, device):
    compare_with_body(case, dtype, TOLERANCE[dtype])


@pytest.mark.parametrize("case", [case for case in CASES if case.op is not fused.matmul_bias_relu], ids=str)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_tf32_is_as_accurate_as_float16(case, device):
    """A sum within its rounding of 0 may fall on either side of a ReLU, and then has no one right gradient."""
    compare_with_body(case, "float32", TOLERANCE["float16"])


def compare_with_body(case, dtype, tolerance):
    inputs = case.tensors(dtype)
    with mila.device("cpu"):
        exact = [
            x if x is None else ops.convert_to_tensor(x.numpy(), "float64" if dtypes.is_float(x.dtype) else x.dtype)
            for x in inputs
        ]
        expected = [x.numpy() for x in value_and_gradients(case, *exact)]
    with guarded():
        eager = [x.numpy() for x in value_and_gradients(case, *inputs)]
        compiled = mila.jit(value_and_gradients)
        replays = [[x.numpy() for x in compiled(case, *inputs)] for _ in range(3)]
    for results in (eager, replays[0]):
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(got.astype("float64"), want, atol=tolerance * max(abs(want).max(), 1e-2), rtol=0)
    for first, *later in zip(*replays, strict=True):
        assert all(first.tobytes() == other.tobytes() for other in later)


def test_every_fused_operation_has_a_case():
    """A compiled loss and gradient are one operation."""
    declared = {contract for contract in CONTRACTS.values() if contract.infer.__module__ == contracts.__name__}
    assert declared - {case.op.contract for case in CASES} == {contracts.softmax_cross_entropy_and_gradient}


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("narrow", dtypes.HALVES)
def test_adamw_kernel_matches_body(narrow, enabled, device):
    rng = np.random.default_rng(0)
    scalars = [np.array(enabled), *np.array([0.5, 1e-2, 1.7, 1e-6, 1e-3], "float32"), np.array(-99, "int64")]
    tensors = []
    for size, dtype, has_copy in (
        (1, "float32", False),
        (70001, "float32", True),
        (4100, narrow, False),
        (64, "float32", False),
    ):
        gradient, weight, m, v = rng.standard_normal((4, size), "float32")
        copy = weight.astype(dtypes.NUMPY[narrow]) if has_copy else None
        tensors += [gradient, None, weight.astype(dtypes.NUMPY[dtype]), m, v * v, copy]
    settings = {"beta_1": 0.9, "beta_2": 0.99, "decayed": (True, False, True, True)}
    with guarded():
        inputs = [x if x is None else ops.convert_to_tensor(x, x.dtype) for x in (*scalars, *tensors)]
        pairs = zip(fused.adamw(*inputs, **settings), fused.adamw.body(*inputs, **settings), strict=True)
        for got, want in (pair for pair in pairs if pair[0] is not None):
            close = np.isclose(got.numpy().astype("float32"), want.numpy().astype("float32"), rtol=1e-6, atol=1e-6)
            # A last-bit difference in float32 can tip a rounding to 16 bits.
            assert close.all() if got.dtype == "float32" else close.mean() > 0.999

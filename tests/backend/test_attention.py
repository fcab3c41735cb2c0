"""Attention's kernels against its body in float64, forward and backward, between guard bytes."""

import numpy as np
import pytest

import mila
from mila import ops
from mila.ops import fused
from tests.backend.guards import guarded
from tests.backend.test_fused import TOLERANCE, Case, compare_with_body


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.6


def attention(q, k=None, v=None, mask=None, causal=False, dropout=0.0):
    key = (lambda _: np.array(-0x123456789ABCDEF, "int64")) if dropout else None
    settings = {"scale": q[-1] ** -0.5, "causal": causal, "dropout": dropout}
    return Case(fused.multi_head_attention, (q, k, v, mask, key), settings)


CASES = [
    attention((1, 1, 3, 1, 1)),
    attention((2, 131, 3, 2, 32), causal=True),
    attention((2, 128, 3, 2, 64), causal=True),
    attention((2, 128, 3, 2, 64)),
    attention((1, 67, 3, 3, 5), causal=True, dropout=0.3),
    attention((1, 130, 3, 2, 64), causal=True, dropout=0.2),
    attention((2, 50, 2, 20), (2, 77, 2, 20), (2, 77, 2, 9), mask(2, 1, 1, 77)),
    attention((2, 70, 2, 8), (2, 3, 2, 8), (2, 3, 2, 8), mask(1, 2, 70, 3), dropout=0.1),
    attention((1, 99, 1, 128), (1, 140, 1, 128), (1, 140, 1, 128), causal=True),
    attention((1, 100, 1, 16), (1, 35, 1, 16), (1, 35, 1, 40), mask(1, 1, 100, 1), causal=True),
    attention((2, 3, 2, 20), (2, 70, 2, 20), (2, 70, 2, 37), mask(2, 1, 1, 70), dropout=0.2),
    attention((1, 4, 3, 2, 8), causal=True),
    attention((1, 33, 1, 300), (1, 33, 1, 300), (1, 33, 1, 300)),
    attention((2, 67, 5, 2, 5), causal=True, dropout=0.3),
    attention((2, 192, 6, 2, 64), causal=True),
    attention((2, 3, 4, 20), (2, 70, 1, 20), (2, 70, 1, 37), mask(2, 4, 1, 70)),
    attention((3, 70, 6, 8), (3, 131, 2, 8), (3, 131, 2, 12), mask(3, 6, 70, 131), causal=True, dropout=0.1),
    attention((2, 130, 4, 64), (2, 256, 2, 64), (2, 256, 2, 64), causal=True),
    attention((2, 50, 3, 6), (2, 77, 2, 3, 6)),
    attention((2, 128, 4, 32), (2, 140, 2, 2, 32)),
]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.usefixtures("without_tf32")
def test_kernel_matches_body(case, dtype, device):
    compare_with_body(case, dtype, TOLERANCE[dtype])


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_tf32_is_as_accurate_as_float16(case, device):
    compare_with_body(case, "float32", TOLERANCE["float16"])


def test_neighbouring_heads_share_keys_however_they_are_packed(device):
    q, k, v = (np.random.default_rng(heads).normal(size=(2, 9, heads, 4)).astype("float32") for heads in (6, 2, 2))
    v = v[::-1]

    def attend(*operands):
        tensors = [x if x is None else ops.convert_to_tensor(x) for x in operands]
        return fused.multi_head_attention(*tensors, None, None, scale=0.5, causal=False, dropout=0.0).numpy()

    expected = attend(q, k.repeat(3, 2), v.repeat(3, 2))
    packed = np.concatenate([q, k, v], 2).reshape(2, 9, 5, 2, 4)
    for operands in ((q, k, v), (q, np.stack([k, v], 2), None), (packed, None, None)):
        np.testing.assert_allclose(attend(*operands), expected, atol=1e-6)


@pytest.mark.parametrize("wanted", [0, 1])
def test_a_gradient_is_the_same_without_the_others(wanted, device):
    case = attention((2, 128, 4, 32), (2, 140, 2, 2, 32))
    inputs = case.tensors("bfloat16")

    def gradients(*sources):
        with mila.GradientTape() as tape:
            out = case.op(*inputs, **case.settings)
        return [x.numpy() for x in tape.gradient(out, sources, inputs[0])]

    with guarded():
        np.testing.assert_array_equal(gradients(inputs[wanted])[0], gradients(*inputs[:2])[wanted])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (attention((1, 2, 3, 4), (1, 2, 2, 4), (1, 2, 2, 4)), "`groups` divides `heads`"),
        (attention((1, 2, 2, 4), (1, 2, 3, 2, 4)), "packed shape"),
        (attention((1, 2, 2, 2, 4)), "packed shape"),
    ],
    ids=str,
)
def test_heads_that_do_not_fit_are_refused(case, message):
    with pytest.raises(ValueError, match=message):
        case.op(*case.tensors("float32"), **case.settings)

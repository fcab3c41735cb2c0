"""Attention's kernels against its body in float64, forward and backward, between guard bytes."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest

import mila
from mila import dtypes, layers, ops
from mila.backend.contracts.attention import Attention
from mila.graph.scope import scoped
from mila.ops import fused
from tests.backend.guards import guarded
from tests.backend.test_fused import TOLERANCE, Case, compare_with_body


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.6


def padding(length, *spans):
    """For each sample, the keys from a start up to a stop."""
    return lambda _: np.array([[[[start <= key < stop for key in range(length)]]] for start, stop in spans])


def with_blind_queries(*shape):
    return lambda rng: (rng.random(shape) < 0.6) & (rng.random((*shape[:3], 1)) < 0.8)


def runs(*rows):
    """For each sample, the lengths of segments 1, 2, ..., and last that of the padding."""
    return lambda _: np.array([np.repeat([*range(1, len(row)), 0], row) for row in rows], "int32")


def scattered(ids, *shape):
    return lambda rng: rng.choice(np.array(ids, "int32"), shape)


def attention(q, k=None, v=None, mask=None, causal=False, dropout=0.0, segments=None, **settings):
    key = (lambda _: np.array(-0x123456789ABCDEF, "int64")) if dropout else None
    settings = {"scale": q[-1] ** -0.5, "causal": causal, "dropout": dropout, **settings}
    return Case(fused.multi_head_attention, (q, k, v, mask, key, segments), settings)


class WithBias:
    """Attention whose mask is a finite bias, with −∞ put in where `visible` is false."""

    name = "with_bias"

    def __call__(self, q, k, v, visible, key, segments, bias, **settings):
        mask = bias if visible is None else ops.where(visible, bias, -np.inf)
        mask = mask if settings.get("learns_mask") else ops.stop_gradient(mask)
        return fused.multi_head_attention(q, k, v, mask, key, segments, **settings)


def biased(bias, *operands, **settings):
    case = attention(*operands, **settings)
    return Case(WithBias(), (*case.inputs, bias), case.settings)


CASES = [
    attention((1, 1, 3, 1, 1)),
    attention((2, 131, 3, 2, 32), causal=True),
    attention((2, 128, 3, 2, 64), causal=True),
    attention((2, 128, 3, 2, 64)),
    attention((1, 67, 3, 3, 5), causal=True, dropout=0.3),
    attention((1, 126, 3, 2, 64), causal=True, dropout=0.2),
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
    attention((3, 128, 3, 2, 64), mask=padding(128, (0, 70), (0, 0), (0, 128))),
    attention((3, 384, 4, 1, 64), mask=padding(384, (300, 384), (0, 5), (129, 200))),
    attention((3, 259, 3, 2, 32), mask=padding(259, (140, 259), (0, 0), (1, 100)), causal=True),
    attention((2, 130, 4, 40), (2, 197, 2, 40), (2, 197, 2, 40), with_blind_queries(2, 1, 130, 197)),
    attention((2, 128, 3, 2, 128), mask=with_blind_queries(1, 2, 128, 128), causal=True),
    attention((64, 17, 3, 4, 24), causal=True),
    attention((32, 16, 8, 8), (32, 49, 2, 2, 8)),
    attention((128, 65, 3, 2, 16), mask=with_blind_queries(128, 1, 1, 65)),
    attention((64, 70, 4, 8), (64, 96, 2, 8), (64, 96, 2, 8), with_blind_queries(1, 4, 70, 96), causal=True),
    attention((2, 131, 4, 2, 64), causal=True, cap=1.5),
    attention((2, 3, 2, 20), (2, 70, 2, 20), (2, 70, 2, 37), mask(2, 1, 1, 70), dropout=0.2, cap=0.7),
    biased((1, 2, 256, 256), (2, 256, 3, 2, 64), causal=True),
    biased((3, 1, 1, 259), (3, 259, 4, 1, 32), mask=padding(259, (140, 259), (0, 0), (1, 100)), causal=True),
    biased((2, 1, 3, 70), (2, 3, 2, 20), (2, 70, 2, 20), (2, 70, 2, 37), mask(2, 1, 1, 70)),
    biased((2, 2, 128, 128), (2, 128, 3, 2, 64), mask=padding(128, (0, 70), (0, 0)), learns_mask=True),
    biased((2, 4, 384, 384), (2, 384, 4, 2, 32), causal=True, learns_mask=True),
    biased(
        (2, 4, 130, 197),
        (2, 130, 4, 40),
        (2, 197, 2, 2, 40),
        None,
        with_blind_queries(2, 1, 130, 197),
        learns_mask=True,
    ),
    biased((1, 2, 99, 99), (1, 99, 3, 2, 72), causal=True, dropout=0.2, cap=2.0, learns_mask=True),
    attention((2, 4, 3, 2, 8), segments=runs((1, 2, 1), (4, 0))),
    attention((3, 419, 3, 2, 64), segments=runs((70, 1, 290, 51, 7), (419, 0), (64, 128, 3, 224))),
    attention((3, 419, 4, 1, 32), segments=runs((70, 1, 290, 51, 7), (419,), (64, 128, 3, 224)), causal=True),
    attention((1, 300, 4, 72), (1, 300, 2, 72), (1, 300, 2, 9), segments=runs((101, 150, 49)), dropout=0.2, cap=1.5),
    attention((2, 200, 5, 1, 5), mask=mask(2, 1, 1, 200), segments=runs((99, 99, 2), (9, 191)), causal=True),
    attention((2, 131, 3, 2, 16), segments=scattered([-(2**31), -1, 0, 131, 2**31 - 1], 2, 131), causal=True),
    attention((2, 259, 3, 2, 16), segments=scattered(range(-300, 300), 2, 259)),
    attention((1, 320, 3, 2, 16), segments=lambda _: np.repeat(np.int32([[7, 3, 7, 9, 323]]), 64, axis=1)),
    biased((1, 2, 259, 259), (1, 259, 3, 2, 32), segments=runs((130, 70, 59)), learns_mask=True),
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
        return fused.multi_head_attention(*tensors, None, None, None, scale=0.5, causal=False, dropout=0.0).numpy()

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


def test_a_learned_mask_may_go_without_its_gradient(device):
    case = biased((2, 2, 128, 128), (2, 128, 3, 2, 64), learns_mask=True)
    inputs = case.tensors("bfloat16")

    def gradients(*sources):
        with mila.GradientTape() as tape:
            out = case.op(*inputs, **case.settings)
        return [x.numpy().astype("float32") for x in tape.gradient(out, sources)]

    with guarded():
        alone, beside = gradients(inputs[0])[0], gradients(inputs[0], inputs[-1])[0]
    np.testing.assert_allclose(alone, beside, atol=TOLERANCE["bfloat16"] * abs(beside).max(), rtol=0)


@pytest.mark.parametrize("is_added", [False, True])
def test_no_score_gets_past_a_mask(is_added, device):
    q, k, v, visible, *_ = attention(*[(2, 256, 2, 64)] * 3, padding(256, (0, 100), (130, 256))).tensors("bfloat16")
    mask = ops.cast(ops.where(visible, 0.0, -np.inf), "bfloat16") if is_added else visible

    def attend(k, v):
        return fused.multi_head_attention(q, k, v, mask, None, None, scale=0.125, causal=False, dropout=0.0).numpy()

    loud = (ops.where(visible[:, 0, 0, :, None, None], x, x * 1e14) for x in (k, v))
    np.testing.assert_array_equal(attend(*loud), attend(k, v))


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("length", [40, 64, 65, 96, 128, 130, 192, 196, 320])
def test_very_low_scores_have_finite_gradients(length, masked, device):
    q = ops.ones((256 if length < 128 else 1, length, 1, 64), "bfloat16")
    v = q * ops.cast(np.eye(length, 64)[:, None], "bfloat16")
    with mila.GradientTape() as tape:
        out = ops.dot_product_attention(q, -16 * q, v, mask=np.arange(length) > 0 if masked else None)
    assert all(np.isfinite(x.numpy().astype("float32")).all() for x in tape.gradient(out, [q, v]))


@pytest.mark.parametrize("causal", [False, True])
def test_steps_far_from_a_segment_are_never_read(causal, device):
    """A weight of zero would pass their NaN on."""
    case = attention((1, 700, 4, 1, 16), segments=runs([20] * 15 + [100] + [20] * 15), causal=causal)
    clean, *others = case.tensors("float32")
    is_near = abs(np.arange(700) - 350) < 250

    def attend(x):
        with mila.GradientTape() as tape:
            out = case.op(x, *others, **case.settings)
        return [result.numpy()[:, 300:400] for result in (out, tape.gradient(out, x))]

    spoilt = ops.where(is_near[:, None, None, None], clean, np.nan)
    for got, want in zip(attend(spoilt), attend(clean), strict=True):
        np.testing.assert_array_equal(got, want)


RATE, SIDE = 0.25, 128


class Dropping:
    """Values that are an identity matrix make the result the weights after dropout, whichever a device drops."""

    def __init__(self, dtype, visible=None, causal=False, groups=4, batch=2, side=SIDE):
        rng = np.random.default_rng(0)
        shapes = [(batch, side, heads, side) for heads in (4, groups, 4)]
        self.q, self.k, self.dout = (ops.cast(rng.normal(size=shape) / 2, dtype) for shape in shapes)
        self.v = ops.cast(np.broadcast_to(np.eye(side)[:, None], self.k.shape), dtype)
        self.visible, self.causal = visible and ops.convert_to_tensor(visible(rng)), causal

    def attend(self, q, k, v, key, rate=RATE):
        return fused.multi_head_attention(q, k, v, self.visible, key, None, scale=0.1, causal=self.causal, dropout=rate)

    def with_gradients(self, attend):
        with mila.GradientTape() as tape:
            out = attend(self.q, self.k, self.v)
        return [out, *tape.gradient(out, [self.q, self.k, self.v], self.dout)]

    def expected(self, kept):
        """The result and gradients for this pattern, in float64."""
        with mila.device("cpu"):
            exact = copy.copy(self)
            for name in ("q", "k", "v", "dout"):
                setattr(exact, name, ops.convert_to_tensor(getattr(self, name).numpy(), "float64"))
            exact.visible = None if self.visible is None else ops.convert_to_tensor(self.visible.numpy())

            def attend(q, k, v):
                weights = exact.attend(q, k, ops.stop_gradient(v), None, 0.0) * kept / (1 - RATE)
                return ops.einsum("bths,bshd->bthd", weights, ops.repeat(v, 4 // v.shape[2], axis=2))

            return [x.numpy() for x in exact.with_gradients(attend)]

    def check(self, results):
        results = [x.numpy().astype("float64") for x in results]
        for got, want in zip(results, self.expected(results[0] != 0), strict=True):
            np.testing.assert_allclose(got, want, atol=TOLERANCE[self.q.dtype] * abs(want).max(), rtol=0)


@pytest.mark.parametrize("dtype", dtypes.HALVES)
@pytest.mark.parametrize(
    "how",
    [{}, {"visible": padding(SIDE, (0, 90), (0, 0))}, {"causal": True, "groups": 2}, {"batch": 64, "side": 24}],
    ids=["plain", "masked", "causal groups", "short"],
)
def test_dropout_has_its_rate_and_one_pattern_for_both_directions(how, dtype, device):
    case = Dropping(dtype, **how)
    step = mila.jit(lambda key: case.with_gradients(lambda *heads: case.attend(*heads, key)))
    with guarded():
        first, other, again = (step(ops.convert_to_tensor(key, "int64")) for key in (-(5 << 40), 7, -(5 << 40)))
    case.check(first)
    case.check(other)
    assert all(a.numpy().tobytes() == b.numpy().tobytes() for a, b in zip(first, again, strict=True))
    seen = case.attend(case.q, case.k, case.v, None, 0.0).numpy() != 0
    dropped, by_other_key = (results[0].numpy() == 0 for results in (first, other))
    assert dropped[seen].mean() == pytest.approx(RATE, abs=0.01)
    assert (dropped & by_other_key)[seen].mean() == pytest.approx(RATE**2, abs=0.01)
    for axis in range(4):
        if (pairs := seen & np.roll(seen, 1, axis)).any():
            assert (dropped & np.roll(dropped, 1, axis))[pairs].mean() == pytest.approx(RATE**2, abs=0.01)


def test_a_learned_mask_has_the_pattern_of_its_result(device):
    case = Dropping("bfloat16")
    bias = ops.cast(np.random.default_rng(1).normal(size=(2, 4, SIDE, SIDE)), "bfloat16")
    settings = {"scale": 0.1, "causal": False, "learns_mask": True}

    def step(bias, key):
        with mila.GradientTape() as tape:
            out = fused.multi_head_attention(case.q, case.k, case.v, bias, key, None, dropout=RATE, **settings)
        weights = fused.multi_head_attention(case.q, case.k, case.v, bias, None, None, dropout=0.0, **settings)
        return out, weights, case.dout, ops.swapaxes(tape.gradient(out, bias, case.dout), 1, 2)

    out, weights, dout, got = (x.numpy().astype("float64") for x in mila.jit(step)(bias, np.int64(5)))
    want = out * dout - weights * (out * dout).sum(-1, keepdims=True)
    np.testing.assert_allclose(got, want, atol=TOLERANCE["bfloat16"] * abs(want).max(), rtol=0)


def test_a_gradient_that_a_tape_records_has_the_pattern_of_its_result(run):
    case = Dropping("bfloat16")

    def step(key):
        with mila.GradientTape():
            return case.with_gradients(lambda *heads: case.attend(*heads, key))

    case.check(run(step)(ops.convert_to_tensor(3, "int64")))


@pytest.mark.parametrize("tapes", [1, 2])
def test_kernels_choose_the_pattern_only_where_no_body_must_match_it(tapes):
    case = Dropping("float32")

    def step(key):
        with mila.GradientTape() if tapes == 2 else nullcontext():
            return case.with_gradients(lambda *heads: case.attend(*heads, key))

    nodes = mila.jit(step).prepare(np.int64(3))[0].program.graph.nodes
    (node,) = (node for node in nodes if node.op is fused.multi_head_attention)
    assert node.settings.get("exact_dropout", True) == (tapes == 2)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (attention((1, 2, 3, 4), (1, 2, 2, 4), (1, 2, 2, 4)), "`groups` divides `heads`"),
        (attention((1, 2, 2, 4), (1, 2, 3, 2, 4)), "packed shape"),
        (attention((1, 2, 2, 2, 4)), "packed shape"),
        (attention((1, 2, 2, 4), (1, 3, 2, 2, 4), segments=runs((2,))), "as many queries as keys"),
        (biased((1, 1, 2, 1), (1, 2, 3, 2, 4)), "for all 2 keys"),
        (biased((1, 1, 2, 2), (1, 2, 3, 2, 4), learns_mask=True), "learned mask"),
    ],
    ids=str,
)
def test_operands_that_do_not_fit_are_refused(case, message):
    with pytest.raises(ValueError, match=message):
        case.op(*case.tensors("float32"), **case.settings)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: layers.GroupedQueryAttention(4, 6, 2, dropout=0.1)(x, x, training=True),
        lambda x: layers.CausalSelfAttention(6, 4, 2, layers.RotaryEmbedding(), dropout=0.1)(x, training=True),
    ],
    ids=["GroupedQueryAttention", "CausalSelfAttention"],
)
def test_layers_hand_over_their_groups_and_their_dropout(call):
    x = ops.ones((2, 5, 8))
    nodes = []
    with scoped(observers=(nodes.append,)):
        call(x)
    (node,) = (node for node in nodes if node.op is fused.multi_head_attention)
    sizes = Attention.of(*node.specs[:3])
    assert (sizes.heads, sizes.groups, node.settings["dropout"]) == (6, 2, 0.1)

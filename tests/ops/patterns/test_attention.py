"""Attention in plain ops reaches the fused op, however it is spelled, and only where that gives the same result."""

from functools import partial

import numpy as np
import pytest

import mila
from mila import layers, ops, random
from mila.graph import elementwise
from mila.graph.scope import scoped
from mila.ops import fused
from tests.compiler.comparison import nodes_of, trained, work_after

pytestmark = pytest.mark.usefixtures("without_tf32")

RNG = np.random.default_rng(0)
Q, K, V = (RNG.normal(size=(3, 2, length, depth)).astype("float32") for length, depth in ((33, 8), (40, 8), (40, 6)))
PAST = np.tri(33, 40, dtype=bool)
BAND = PAST & ~np.tri(33, 40, -5, dtype=bool)
REAL = (np.arange(40) < np.array([[40], [0], [7]]))[:, None, None]
"""The second sample has no key."""
DISTANCES = (abs(np.arange(33)[:, None] - np.arange(40)) / np.array([2, 16])[:, None, None]).astype("float32")


def attention(before=lambda s: s / 3, after=lambda w: w):
    return lambda q, k, v, *extras: after(ops.softmax(before(q @ ops.swapaxes(k, -1, -2), *extras)), *extras) @ v


def zeroing(before, fill):
    def function(q, k, v):
        past = ops.convert_to_tensor(PAST)
        return attention(lambda s: ops.where(past, before(s), fill), lambda w: ops.where(past, w, 0))(q, k, v)

    return function


def fused_nodes(function, *inputs, tolerance=1e-5):
    def step(*all_inputs):
        return trained(lambda *heads: function(*heads, *all_inputs[3:]))(*all_inputs[:3])

    work_after("patterns", step, *inputs, tolerance=tolerance)
    return [node for node in nodes_of(step, *inputs) if node.op is fused.multi_head_attention]


@pytest.mark.parametrize(
    ("before", "causal", "masked"),
    [
        (lambda s: s, False, False),
        (lambda s: 0.5 * s / ops.sqrt(ops.cast(8, "float32")), False, False),
        (lambda s: ops.where(PAST, s * 0.3, -1e9), True, False),
        (lambda s: ops.where(ops.tril(ops.ones((50, 50)))[:33, :40] == 0, -np.inf, s) / 3, True, False),
        (lambda s: ops.where(PAST, s, ops.full_like(s, -1e30)), True, False),
        (lambda s: s / 3 + (1 - ops.tri(33, 40)) * -1e9, True, False),
        (lambda s: np.where(BAND, 0, -np.inf).astype("float32") + s, True, True),
        (lambda s: ops.where(BAND, s, -1e9), True, True),
        (lambda s: ops.where(np.tri(33, 40, -1, dtype=bool), s, -1e9), False, True),
        (lambda s: s + BAND.astype("float32"), False, True),
        (lambda s: (s - DISTANCES) / 3, False, True),
        (lambda s: ops.where(PAST, s / 3 - DISTANCES, -1e9), True, True),
        (lambda s: ops.where(~PAST, -np.inf, ops.where(REAL[:1], s, -1e9)) - DISTANCES / 2, True, True),
        (lambda s: ops.where(PAST, ops.tanh(s / 6) * 2, -1e9), True, False),
        (lambda s: -3 * ops.tanh(s * -0.1) + DISTANCES, False, True),
    ],
)
def test_scales_and_constant_masks(before, causal, masked, device):
    (node,) = fused_nodes(attention(before), Q, K, V)
    assert (node.settings["causal"], node.inputs[3] is not None) == (causal, masked)


@pytest.mark.parametrize(
    "function",
    [
        attention(lambda s, real: ops.where(real, s, -1e9), lambda w, real: w),
        attention(lambda s, real: ops.where(~real | ~PAST, -1e9, s), lambda w, real: w),
        attention(lambda s, real: ops.where(real, s, -1e9), lambda w, real: random.dropout(w, 0.2, seed=1)),
        lambda q, k, v, real: layers.Softmax()(q @ ops.swapaxes(k, 2, 3), mask=real) @ v,
        lambda q, k, v, real: layers.Attention()([q[:, 0], v[:, 0], k[:, 0]], mask=[None, real[:, 0, 0]]),
    ],
)
def test_a_query_that_sees_no_key_keeps_its_result(function, device):
    assert len(fused_nodes(function, Q, K, V, REAL)) == 1


def test_each_part_of_a_constant_is_computed_once():
    def scaled(s):
        factor = ops.ones(())
        for _ in range(10):
            factor = ops.maximum(factor, factor)
        return s * factor

    made = []
    with scoped(observers=(made.append,)):
        nodes = nodes_of(attention(scaled), Q, K, V)
    assert fused.multi_head_attention in {node.op for node in nodes}
    assert sum(node.op is elementwise.maximum and node.outputs[0].trace is None for node in made) == 10


def lowering(real, by=-1e9):
    return (1 - ops.cast(real, "float32")) * by


@pytest.mark.parametrize(
    "before",
    [
        lambda s, real: s / 3 + lowering(real),
        lambda s, real: s / 3 + lowering(real, np.finfo("float32").min),
        lambda s, real: ops.where(PAST, s / 3, -1e9) + lowering(real),
        lambda s, real: ops.where(real, s - DISTANCES, -1e9),
    ],
)
def test_a_mask_that_is_added_at_run_time(before, device):
    """Fills swallow the scores of a query that sees no key, so only the result of that query is compared."""
    function = attention(before, lambda w, real: w)
    work_after("patterns", function, Q, K, V, REAL)
    assert len(fused_nodes(function, Q, K, V, REAL | (np.arange(40) == 0))) == 1


def test_swallowed_scores_get_no_gradient(device):
    function = attention(lambda s, real: s + lowering(real), lambda w, real: w)
    _, gradients = mila.jit(lambda q, k, v, real: trained(lambda *x: function(*x, real))(q, k, v))(Q, K, V, REAL)
    assert [bool(gradient.numpy()[1].any()) for gradient in gradients] == [False, False, True]


def test_weights_are_zeroed_after_a_bias(device):
    (node,) = fused_nodes(zeroing(lambda s: s - DISTANCES, -1e30), Q, K, V)
    assert node.settings["causal"]


def test_a_large_offset_costs_no_precision(device):
    def attend(q, k, v, bias):
        return ops.dot_product_attention(q, k, v, bias, is_causal=True)

    heads = [ops.cast(x.swapaxes(1, 2), "bfloat16") for x in (Q, K, V)]
    assert work_after("patterns", attend, *heads, 5000 - DISTANCES, tolerance=2e-2)["multi_head_attention"] == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 3e-2)])
@pytest.mark.parametrize(
    ("shape", "how", "fuses"),
    [
        ((4, 130, 130), {}, True),
        ((2, 1, 1, 128), {"is_causal": True}, True),
        ((1, 4, 128, 128), {"mask": (np.arange(128) < np.array([[0], [90]]))[:, None, None]}, True),
        ((4, 49, 49), {}, False),
    ],
)
def test_a_learned_bias_is_fused_in_long_rows(shape, how, fuses, dtype, tolerance, device):
    rng = np.random.default_rng(0)
    heads = [ops.cast(rng.normal(size=(2, shape[-1], count, 16)), dtype) for count in (4, 2, 2)]
    step = trained(lambda q, k, v, table: ops.dot_product_attention(q, k, v, 2 * table, **how))
    work = work_after("patterns", step, *heads, rng.standard_normal(shape, "float32"), tolerance=tolerance)
    assert work["multi_head_attention.backward"] == fuses


def test_layers_with_one_bias_share_its_mask(device):
    def twice(q, k, v, bias, real):
        attend = partial(ops.dot_product_attention, bias=bias, mask=real, is_causal=True)
        return attend(attend(q, k, k), k, v)

    nodes = nodes_of(twice, *(x.swapaxes(1, 2) for x in (Q, K, V)), DISTANCES, REAL)
    first, second = (node.inputs[3] for node in nodes if node.op is fused.multi_head_attention)
    assert first is second


def test_a_bias_opens_no_hidden_key(run):
    q, k, v = (x.swapaxes(1, 2) for x in (Q, K, V))
    bias = np.where(np.arange(40) < 5, np.finfo("float32").min, 0).astype("float32")
    attend = run(lambda v: ops.dot_product_attention(q, k, v, bias, is_causal=True))
    other = np.where(np.arange(40)[:, None, None] < 5, v, 100)
    np.testing.assert_array_equal(attend(v).numpy()[:, :5], attend(other).numpy()[:, :5])


def test_it_stays_nan_under_an_infinite_fill(device):
    function = mila.jit(attention(lambda s, real: ops.where(real, s, -np.inf), lambda w, real: w))
    assert fused.multi_head_attention in {node.op for node in nodes_of(function, Q, K, V, REAL)}
    assert np.isnan(function(Q, K, V, REAL).numpy()).mean((1, 2, 3)).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("scores", "mixed"), [("bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd"), ("bkhd,bqhd->bhqk", "bkhd,bhqk->bqhd")]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 3e-2)])
def test_einsum_and_a_softmax_in_float32(scores, mixed, dtype, tolerance, device):
    def function(q, k, v):
        products = ops.einsum(scores, *((q, k) if scores[1] == "q" else (k, q)))
        weights = ops.cast(ops.softmax(ops.cast(products, "float32") / 3), dtype)
        return ops.einsum(mixed, *((weights, v) if mixed[1] == "h" else (v, weights)))

    inputs = [ops.cast(x.swapaxes(1, 2), dtype) for x in (Q, K, V)]
    assert len(fused_nodes(function, *inputs, tolerance=tolerance)) == 1
    assert not any(node.op.name == "transpose" for node in nodes_of(function, *inputs))


def test_dropout_keeps_its_rate_and_pattern(device):
    (node,) = fused_nodes(attention(after=partial(random.dropout, rate=0.25, seed=3)), Q, K, V)
    assert node.settings["dropout"] == 0.25


@pytest.mark.parametrize(
    "function",
    [
        attention(lambda s: -s),
        attention(lambda s: s * s),
        attention(lambda s: s * np.float32([1, 2])[:, None, None]),
        attention(lambda s: DISTANCES - s),
        attention(lambda s: s + s * s),
        attention(lambda s: ops.tanh(s + DISTANCES)),
        attention(lambda s: ops.tanh(ops.tanh(s))),
        attention(lambda s: ops.tanh(ops.where(PAST, s, -1e9))),
        attention(lambda s: ops.where(PAST, s, -3.0)),
        attention(lambda s: ops.where(PAST, s, -1e9) * 1e-9),
        attention(after=lambda w: ops.where(PAST, w, 0)),
        zeroing(lambda s: ops.where(REAL, s, -1e30), -1e30),
        zeroing(lambda s: s + (1 - REAL.astype("float32")) * -1e9, -1e9),
        attention(after=lambda w: w + ops.mean(w)),
        attention(after=partial(random.dropout, rate=0.25, noise_shape=(3, 1, 1, 40), seed=3)),
        attention(after=lambda w: ops.where(random.uniform(w.shape, seed=1) >= 0.25, w * 2, 0)),
        lambda q, k, v: ops.softmax(q @ ops.swapaxes(k, 2, 3), axis=2) @ v,
        lambda q, k, v: ops.softmax(ops.where(REAL, q[:1] @ ops.swapaxes(k[:1], 2, 3), -1e9)) @ v,
        lambda q, k, v: attention()(q[:, :, :1], k, v),
    ],
)
def test_what_only_looks_like_it_is_left_alone(function, device):
    assert not fused_nodes(function, Q, K, V)


@pytest.mark.parametrize(
    ("make", "before"),
    [
        (lambda: ops.zeros((33, 40)), lambda s, bias: s + bias),
        (lambda: ops.zeros((33, 40)) * 2, lambda s, bias: s + bias * 3),
        (lambda: ops.ones(()), lambda s, temperature: s / temperature),
    ],
)
def test_a_constant_whose_gradient_is_wanted_stays(make, before, device):
    def step(q, k, v):
        return trained(lambda watched: attention(lambda s: before(s, watched))(q, k, v))(make())

    assert not work_after("patterns", step, Q, K, V)["multi_head_attention"]

"""At least one case for each kernel of each device, at sizes that divide nothing evenly."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import layers, losses, ops, optimizers
from mila.backend.contracts.quantized import Coding
from mila.conformance.case import Case, Differentiated, Fit, Forward, Input, Primitive
from mila.graph import Tensor, primitives
from mila.models import Model, Sequential
from mila.ops import fused
from mila.ops.structured.recurrence import gru, lstm
from mila.ops.structured.windows import convolution
from mila.quantizers import panels

_rng = np.random.default_rng(0)


def _ids(limit: int, *shape: int) -> NDArray[Any]:
    return _rng.integers(limit, size=shape, dtype="int32")


def _flags(*shape: int) -> NDArray[Any]:
    return _rng.random(shape) < 0.7


def _attention(name: str, q: Input, k: Input = None, v: Input = None, **options: Any) -> Case:
    key = np.array(7, "int32") if "dropout" in options else None
    inputs = q, k, v, options.pop("mask", None), key, options.pop("segments", None)
    settings = {"scale": 0.5, "causal": False, "dropout": 0.0} | options

    def attend(q: Tensor, k: Any, v: Any, mask: Any, key: Tensor | None, segments: Any) -> Tensor:
        wide_key = None if key is None else ops.cast(key, "int64")
        return fused.multi_head_attention(q, k, v, mask, wide_key, segments, **settings)

    return Differentiated(f"attention, {name}", attend, inputs)


def _cached(queries: int) -> Case:
    inputs = (2, queries, 6, 64), (2, 300, 2, 2, 64), np.array([[31], [210]], "int32"), None
    return Forward(f"attention of {queries} to a cache", partial(fused.cached_attention, scale=0.5), inputs)


def _coded(coding: Coding) -> list[Input]:
    """Codes, scales and zeros."""
    codes = _rng.integers(1 << coding.bits, size=(coding.columns, coding.depth), dtype="uint8")
    scales = _rng.uniform(0.5, 1.5, (coding.columns, coding.groups)).astype("float32")
    if not coding.group:
        return [panels.packed(codes, coding), panels.in_panels(scales * coding.middle, 1), None]
    zeros = _rng.integers(1 << coding.bits, size=scales.shape, dtype="uint8")
    return [panels.packed(codes, coding), panels.in_panels(scales / coding.middle, 1), panels.in_panels(zeros)]


def _quantized(rows: int, coding: Coding) -> Case:
    inputs = (rows, coding.depth), *_coded(coding), (coding.columns,)
    name = f"int{coding.bits} product of {rows} rows"
    return Differentiated(name, partial(fused.scaled_linear, coding=coding), inputs)


def _quantized_lookup(coding: Coding) -> Case:
    def look_up(like: Tensor, *inputs: Tensor) -> Tensor:
        return fused.scaled_columns(*inputs, coding=coding, dtype=like.dtype, what="ids", advice="")

    return Forward(f"int{coding.bits} lookup", look_up, [(), _ids(coding.columns, 3, 11), *_coded(coding)])


def _grouped_convolution(*inputs: Tensor) -> Tensor:
    return convolution(*inputs, strides=(1, 1), padding=((1, 1), (0, 2)), dilation=(1, 1), groups=2, relu=True)


def _lstm(units: int) -> Case:
    inputs = (5, 4, 4 * units), (5, units), (5, units), _flags(5, 4), (units, 4 * units)
    return Differentiated(f"LSTM of {units}", lambda *given: lstm(*given[:-1], given[-1] / 8), inputs)


def _gru(units: int) -> Case:
    inputs = (5, 4, 3 * units), (5, units), _flags(5, 4), (units, 3 * units), (3 * units,)
    return Differentiated(f"GRU of {units}", lambda *given: gru(*given[:-2], given[-2] / 8, given[-1]), inputs)


def _loop(x: Tensor) -> Any:
    return ops.scan(lambda total, row: (ops.tanh(total + row), total), x[0], x)


def _scatter(library: Any, x: Any, updates: Any, indices: Any) -> Any:
    if library is ops:
        return primitives.scatter(x, updates, indices, axis=0)
    x[indices] = updates
    return x


def _segment_sum(library: Any, x: Any, ids: Any) -> Any:
    return ops.segment_sum(x, ids, 7) if library is ops else np.eye(7)[ids].T @ x


def _language_model(policy: str, in_float8: bool = False) -> Model:
    """With so large an epsilon, Adam's step follows the gradient smoothly."""
    table, head = layers.Embedding(3000, 48, dtype=policy), layers.Dense(32, use_bias=False, dtype=policy)
    model = Sequential([layers.Input((16,), dtype="int32"), table, layers.Dropout(0.1, dtype=policy), head])
    if in_float8:
        model.quantize("float8")
    optimizer = optimizers.AdamW(1.0, epsilon=0.1, global_clipnorm=1.0)
    model.compile(optimizer, losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


_FUNCTIONS = "abs", "exp", "expm1", "tanh", "sin", "cos", "floor"
_INT4, _INT8 = Coding(549, 97, 4, 32), Coding(300, 45, 8, 0)
_TOKENS = _ids(3000, 24, 16), _ids(32, 24, 16)

CASES = [
    Primitive("elementwise functions", lambda m, x: [getattr(m, name)(x) for name in _FUNCTIONS], [(37, 129)]),
    Primitive("arithmetic", lambda m, a, b: m.where(a < b, m.log(a + 2), m.sqrt(b + 1) / (a + 3)), [(37, 129), (129,)]),
    Primitive("sums of rows", lambda m, x: [m.sum(x, 1), m.max(x, 1), m.var(x, 1)], [(37, 3001)]),
    Primitive("sums of columns", lambda m, x: [m.sum(x, 0), m.min(x, 0), m.var(x, 0)], [(3001, 37)]),
    Primitive("running totals", lambda m, x: [m.cumsum(x, 1), m.cumprod(x, 0)], [(5, 301)]),
    Primitive("sorting", lambda m, x: [m.argmax(x, 1), m.sort(x, 1)], [(5, 3001)]),
    Primitive("copies", lambda m, x: [m.transpose(x), m.pad(x, 1), m.concatenate([x, x[::2]])], [(70, 45)]),
    Primitive("gather", lambda m, x, ids: m.take(x, ids, 0), [(70, 45), _ids(70, 3, 11)]),
    Primitive("scatter", _scatter, [(70, 45), (33, 45), _rng.permutation(70)[:33].astype("int32")]),
    Primitive("sums of segments", _segment_sum, [(301, 12), _ids(7, 301)]),
    Primitive("matmul", lambda m, a, b: m.matmul(a, b), [(3, 70, 45), (3, 45, 19)]),
    Primitive("matmul of integers", lambda m, a, b: m.matmul(a, b), [_ids(9, 7, 45), _ids(9, 45, 19)]),
    Differentiated("linear", fused.linear, [(211, 523), (523, 45), (45,)]),
    Differentiated("linear, one row", fused.linear, [(1, 300), (300, 37), (37,)]),
    Differentiated("linear, one wide row", fused.linear, [(1, 131), (131, 4301), None]),
    Differentiated("linear with ReLU", fused.matmul_bias_relu, [(256, 64), (64, 128), (128,)]),
    Differentiated(
        "linear with GELU", partial(fused.matmul_bias_gelu, approximate=True), [(256, 64), (64, 128), (128,)]
    ),
    Differentiated("GELU", partial(fused.gelu, approximate=False), [(37, 129)]),
    Differentiated("softmax", partial(fused.softmax, axis=-1), [(7, 2049)]),
    Differentiated("layer normalization", partial(ops.layer_normalization, axis=-1), [(70, 768)]),
    Differentiated("encoder", fused.encoder, [_ids(900, 13, 40), (1000, 24), (45, 24)]),
    Differentiated(
        "cross-entropy of logits",
        lambda logits, ids: fused.softmax_cross_entropy(logits, ids, ignore_class=3, classes=4099) ** 2,
        [(9, 4099), _ids(4099, 9)],
    ),
    Differentiated(
        "cross-entropy of probabilities",
        lambda x, ids: fused.cross_entropy((x + 2) / 128, ids, ignore_class=None),
        [(9, 70), _ids(70, 9)],
    ),
    _attention("causal", (2, 256, 4, 2, 64), causal=True),
    _attention("masked", (2, 130, 4, 40), (2, 197, 2, 40), (2, 197, 2, 40), mask=_flags(2, 1, 130, 197)),
    _attention("few queries", (2, 3, 2, 20), (2, 70, 2, 20), (2, 70, 2, 37), dropout=0.2, cap=1.5),
    _attention("segments", (2, 131, 3, 2, 16), segments=np.sort(_ids(4, 2, 131)), causal=True),
    _cached(1),
    _cached(70),
    Forward("cutoff", fused.cutoff, [_rng.random((3, 5001), "float32"), _ids(5, 3, 5001), np.array(40, "int32")]),
    Differentiated("convolution", partial(ops.conv, padding="same"), [(5, 7, 6, 13), (3, 2, 13, 37)]),
    Differentiated("convolution in groups", _grouped_convolution, [(2, 9, 8, 16), (3, 3, 8, 16), (16,)]),
    Differentiated("depthwise convolution", partial(ops.depthwise_conv, strides=2), [(3, 9, 17, 70), (3, 3, 70, 1)]),
    Differentiated("transposed convolution", partial(ops.conv_transpose, strides=2), [(3, 4, 5, 8), (3, 3, 16, 8)]),
    Differentiated("max pooling", partial(ops.max_pool, pool_size=3, strides=2, padding="same"), [(2, 8, 7, 32)]),
    Differentiated("average pooling", partial(ops.average_pool, pool_size=2, padding="same"), [(3, 7, 6, 19)]),
    _lstm(19),
    _lstm(131),
    _gru(19),
    _gru(173),
    Differentiated("loop", _loop, [(150, 19)]),
    _quantized(3, _INT4),
    _quantized(70, _INT8),
    _quantized_lookup(_INT4),
    Fit("fit with AdamW", _language_model, _TOKENS),
    Fit("fit in float8", partial(_language_model, in_float8=True), _TOKENS, needs="float8", tolerance=0.1),
]

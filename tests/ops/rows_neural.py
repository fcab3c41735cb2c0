"""Sparse activations, norms and CTC. The references for CTC try every path."""

from collections import Counter
from itertools import groupby, product

import numpy as np

from mila import ops
from tests.ops.rows_reductions import log_softmax
from tests.ops.table import Bad, Call, Case, floats, ints

KINKS = np.array([-1e4, -1, -0.5, 0, 0.5, 1, 1e4], "float32")


def activation(op, reference, *calls):
    return Case(op, reference, Call(floats()), Call(floats(3, 67)), Call(KINKS), *calls)


def sparsemax(x, axis=-1):
    low, high = x.max(axis, keepdims=True) - 1, x.max(axis, keepdims=True)
    for _ in range(60):
        level = (low + high) / 2
        is_low = np.maximum(x - level, 0).sum(axis, keepdims=True) > 1
        low, high = np.where(is_low, level, low), np.where(is_low, high, level)
    return np.maximum(x - level, 0)


def along(weight, x, axis):
    others = [i for i in range(x.ndim) if i not in np.mod(axis, x.ndim).ravel()]
    return np.expand_dims(weight, others) if 0 < np.ndim(weight) < x.ndim else weight


def layer_normalization(x, gamma=1, beta=0, axis=-1, epsilon=1e-7, rms_scaling=False):
    factor = along(gamma, x, axis) / np.sqrt(x.var(axis, keepdims=True) + epsilon)
    return x * factor if rms_scaling else (x - x.mean(axis, keepdims=True)) * factor + along(beta, x, axis)


def rms_normalization(x, scale=1, axis=-1, epsilon=1e-7):
    return x * along(scale, x, axis) / np.sqrt((x * x).mean(axis, keepdims=True) + epsilon)


def multi_hot(ids, num_classes=None, axis=-1, num_tokens=None):
    hot = np.moveaxis(ids[..., None] == np.arange(num_classes or num_tokens), -1, axis)
    return hot.max(int(ids.ndim > 1)).astype(float)


def spelled(path, blank, merges=True):
    return tuple(label for label in ([label for label, _ in groupby(path)] if merges else path) if label != blank)


def chances(logits, blank):
    """Of all the labels that one row's frames can spell."""
    logs, found = log_softmax(logits, -1), Counter()
    for path in product(range(logs.shape[1]), repeat=len(logs)):
        found[spelled(path, blank)] += np.exp(logs[range(len(logs)), path].sum())
    return found


def ctc_loss(target, output, target_length, output_length, mask_index=0):
    rows = zip(target, output, target_length, output_length, strict=True)
    return -np.log([chances(logits[:t], mask_index)[tuple(labels[:n])] for labels, logits, n, t in rows])


def ctc_decode(inputs, lengths, strategy="greedy", beam_width=100, top_paths=1, merge_repeated=True, mask_index=0):
    labels, scores = np.full((top_paths, *inputs.shape[:2]), -1), np.full((len(inputs), top_paths), -np.inf)
    for row, logits in enumerate(x[:length] for x, length in zip(inputs, lengths, strict=True)):
        if strategy == "greedy":
            best = [(spelled(logits.argmax(1), mask_index, merge_repeated), -logits.max(1).sum())]
        else:
            best = [(found, np.log(chance)) for found, chance in chances(logits, mask_index).most_common(top_paths)]
        for rank, (found, score) in enumerate(best):
            labels[rank, row, : len(found)], scores[row, rank] = found, score
    return labels, scores


LOGITS, FRAMES = floats(4, 5, 3), np.array([5, 4, 1, 0], "int32")
LABELS, LENGTHS = np.array([[1, 1, 2], [2, 1, 0], [1, 0, 0], [0, 0, 0]], "int32"), np.array([3, 2, 0, 0], "int32")

CASES = [
    activation(ops.sparse_plus, lambda x: np.where(x >= 1, x, np.maximum(x + 1, 0) ** 2 / 4)),
    activation(ops.sparse_sigmoid, lambda x: np.clip((x + 1) / 2, 0, 1)),
    activation(ops.squareplus, lambda x, b=4: (x + np.sqrt(x * x + b)) / 2, Call(floats(5), 0.5), Call(KINKS[:1])),
    activation(ops.hard_shrink, lambda x, threshold=0.5: x * (abs(x) > threshold), Call(KINKS, 1)),
    activation(ops.soft_shrink, lambda x, threshold=0.5: x - np.clip(x, -threshold, threshold), Call(KINKS, 1)),
    Case(ops.tanh_shrink, lambda x: x - np.tanh(x), Call(KINKS), Call(floats(3, 67))),
    Case(
        ops.threshold,
        lambda x, threshold, default_value: np.where(x > threshold, x, default_value),
        Call(KINKS, 0, 7),
        Call(floats(3, 67), 0.5, -1.0),
    ),
    Case(
        ops.sparsemax,
        sparsemax,
        Call(floats(1)),
        Call(floats(3, 67)),
        Call(floats(2, 5, 3), 1),
        Call(np.array([[1e4, 1e4 + 0.5, -np.inf], [2, 2, 2]], "float32")),
    ),
    Case(
        ops.layer_normalization,
        layer_normalization,
        Call(floats(3, 67)),
        Call(floats(3, 5, 4), floats(5), floats(5), 1, 1e-3),
        Call(floats(3, 5, 4), floats(3, 4), floats(3, 4), (0, -1)),
        Call(floats(3, 5, 4), floats(3, 1, 4), floats(3, 1, 4)),
        Call(floats(3, 5), floats(5), rms_scaling=True),
        Bad("does not fit", floats(3, 5), floats(2, 3, 5)),
        ulps=8,
    ),
    Case(
        ops.rms_normalization,
        rms_normalization,
        Call(floats(3, 67)),
        Call(floats(3, 5, 4), floats(5, 4), (1, 2), 1e-3),
        Call(floats(3, 4, 4), floats(4), 1),
        Bad("at least one axis", floats(3), axis=()),
    ),
    Case(
        ops.psnr,
        lambda a, b, peak: 10 * np.log10(peak**2 / np.mean((a.astype(float) - b) ** 2)),
        Call(ints(4, 5, low=0, high=256, dtype="uint8"), ints(4, 5, low=0, high=256, dtype="uint8"), 255),
        Call(floats(2, 3, 5), floats(2, 3, 5), 4.0),
        Bad("one shape", floats(3, 1), floats(3), 1),
    ),
    Case(
        ops.multi_hot,
        multi_hot,
        Call(ints(3), num_tokens=5),
        Call(ints(4, 7), 5),
        Call(ints(2, 7, 3), 5),
        Call(ints(2, 7, 3), 5, 2),
        Bad("num_classes", ints(3)),
        Bad("sparse", ints(3), 5, sparse=True),
    ),
    Case(
        ops.ctc_loss,
        ctc_loss,
        Call(LABELS, LOGITS, LENGTHS, FRAMES),
        Call(LABELS[:2] - 1, floats(2, 5, 3), LENGTHS[:2], FRAMES[:2], 2),
        Call(LABELS[:, :0], floats(4, 1, 3), 0 * LENGTHS, np.minimum(FRAMES, 1)),
        Bad("lacks 1 of them", LABELS, LOGITS, LENGTHS, np.minimum(FRAMES, 3)),
        Bad("got 6 in `output_length`", LABELS, LOGITS, LENGTHS, FRAMES + 1),
        Bad("got label 3", LABELS + 1, LOGITS, LENGTHS, FRAMES),
        Bad("the blank", LABELS - 1, LOGITS, LENGTHS, FRAMES),
        Bad("each of 4 rows", LABELS, LOGITS, LENGTHS[:3], FRAMES),
        Bad("logits of shape", LOGITS, LABELS, LENGTHS, FRAMES),
        keeps_halves=False,
    ),
    Case(
        ops.ctc_decode,
        ctc_decode,
        Call(LOGITS, FRAMES, "beam_search", top_paths=4),
        Call(LOGITS, FRAMES),
        Call(LOGITS, FRAMES, merge_repeated=False, mask_index=1),
        Call(LOGITS, FRAMES, "beam_search", mask_index=2),
        Bad("'greedy' or 'beam_search'", LOGITS, FRAMES, "best"),
        Bad("top_paths", LOGITS, FRAMES, "beam_search", 2, 3),
        differentiable=False,
        keeps_halves=False,
    ),
]

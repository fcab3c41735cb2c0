import numpy as np

from mila import ops
from tests.ops.rows_reductions import log_softmax
from tests.ops.table import Bad, Call, Case, bools, floats, ints

HUGE = np.array([[-1e4, 0, 1e4], [1e4, 0, -1e4]], "float32")
HOT = np.array([[1, 0, 0], [1, 0, 0]], "float32")


def chances(*shape):
    return floats(*shape, low=0.05, high=0.95)


def binary_crossentropy(target, output, from_logits=False):
    if from_logits:
        return np.logaddexp(0, output) - target * output
    return -target * np.log(output) - (1 - target) * np.log1p(-output)


def categorical_crossentropy(target, output, from_logits=False, axis=-1):
    return -(target * log_softmax(output if from_logits else np.log(output), axis)).sum(axis)


def sparse_crossentropy(target, output, from_logits=False, axis=-1):
    output = np.moveaxis(output, axis, -1)
    return categorical_crossentropy(np.eye(output.shape[-1])[target.reshape(output.shape[:-1])], output, from_logits)


def attention(q, k, v, bias=0, mask=True, scale=None, is_causal=False, attn_logits_soft_cap=None):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("bthd,bshd->bhts", q, k) * (scale or q.shape[-1] ** -0.5) + bias
    if attn_logits_soft_cap:
        scores = np.tanh(scores / attn_logits_soft_cap) * attn_logits_soft_cap
    weights = np.exp(scores) * mask * (np.tri(*scores.shape[2:]) if is_causal else 1)
    return np.einsum("bhts,bshd->bthd", np.nan_to_num(weights / weights.sum(-1, keepdims=True)), v)


Q, K = floats(2, 7, 4, 5), floats(2, 3, 4, 5)

CASES = [
    Case(
        ops.matmul,
        np.matmul,
        Call(floats(7, 67), floats(67, 19)),
        Call(floats(2, 3, 5), floats(5, 1)),
        Call(floats(2, 1, 3, 5), floats(4, 5, 7)),
        Call(floats(5), floats(2, 5, 3)),
        Call(floats(3, 5), floats(5)),
        Call(floats(5), floats(5)),
        Call(floats(3, 0), floats(0, 2)),
        Call(ints(3, 5), ints(5, 2)),
        Bad(r"\(2, 3\) and \(2, 3\)", floats(2, 3), floats(2, 3)),
        Bad("Cannot broadcast", floats(2, 3, 3), floats(4, 3, 3)),
    ),
    Case(
        ops.dot,
        np.dot,
        Call(floats(5), floats(5)),
        Call(floats(2, 3, 5), floats(4, 5, 2)),
        Call(floats(3), 2),
        Bad("Cannot contract", floats(2), floats(3)),
    ),
    Case(
        ops.tensordot,
        np.tensordot,
        Call(floats(2, 3, 4), floats(3, 4, 5)),
        Call(floats(2, 3, 4), floats(4, 5, 2), ([0, -1], [2, 0])),
        Call(floats(2), floats(3), np.int64(0)),
        Bad("equally many", floats(2, 2), floats(2, 2), ([0], [0, 1])),
    ),
    Case(ops.outer, np.outer, Call(floats(2, 3), floats(5))),
    Case(
        ops.einsum,
        np.einsum,
        Call("btd,dhe->bthe", floats(2, 3, 5), floats(5, 4, 7)),
        Call("bthd, bshd -> bhts", Q, K),
        Call("...ij,...jk", floats(2, 1, 3, 4), floats(5, 4, 2)),
        Call("i...,i->...", floats(3, 4, 5), floats(3)),
        Call("ab,bc,cd->da", floats(2, 3), floats(3, 4), floats(4, 5)),
        Call("ij,ij->ij", floats(2, 3), floats(1, 3)),
        Call("ij,kl->ik", floats(2, 3), floats(4, 5)),
        Call("iji->j", floats(3, 2, 3)),
        Call("ba", ints(2, 3)),
        Call(",i", floats(), floats(3)),
        Bad("for 1 operands", "i,j", floats(2)),
        Bad("does not fit shape", "ij", floats(2)),
        Bad("disagree", "i,i", floats(2), floats(3)),
        Bad("occur in an operand", "i->j", floats(2)),
    ),
    Case(
        ops.dot_product_attention,
        attention,
        Call(Q, Q, Q, is_causal=True),
        Call(Q, K, K, mask=bools(7, 3), scale=0.3),
        Call(Q, floats(2, 3, 2, 5), floats(2, 3, 2, 6)),
        Call(Q, K, K, bias=floats(4, 7, 3), mask=bools(2, 1, 1, 3), is_causal=True),
        Call(Q, K, K, attn_logits_soft_cap=1.5),
        Call(Q, floats(2, 3, 2, 5), floats(2, 3, 2, 6), bias=floats(7, 3), attn_logits_soft_cap=1.5),
        Bad("soft_cap", Q, K, K, attn_logits_soft_cap=0),
        Bad("whole number", Q, floats(2, 3, 3, 5), floats(2, 3, 3, 5)),
        Bad("mask", Q, K, K, mask=bools(7, 7)),
    ),
    Case(
        ops.binary_crossentropy,
        binary_crossentropy,
        Call(chances(3, 5), chances(3, 5)),
        Call(bools(9), floats(9), True),
        Call(HOT, HUGE, True),
        Bad("predictions' shape", bools(3), chances(3, 1)),
        keeps_halves=False,
    ),
    Case(
        ops.categorical_crossentropy,
        categorical_crossentropy,
        Call(chances(3, 5), chances(3, 5)),
        Call(chances(3, 5, 2), floats(3, 5, 2), True, 1),
        Call(HOT, HUGE, True),
        Bad("predictions' shape", ints(3), chances(3, 5)),
        keeps_halves=False,
    ),
    Case(
        ops.sparse_categorical_crossentropy,
        sparse_crossentropy,
        Call(ints(3, 1, low=0, high=5), chances(3, 5)),
        Call(ints(2, 3, low=0, high=67), floats(2, 3, 67), True),
        Call(ints(3, 2, low=0, high=5), floats(3, 5, 2), True, 1),
        Call(np.array([0, 0]), HUGE, True),
        Bad("7", np.array([0, 7]), HUGE, True),
        Bad("one integer label", HOT, HUGE, True),
        keeps_halves=False,
    ),
]

import numpy as np

from mila import ops
from tests.ops.table import Bad, Call, Case, bools, floats, ints, positive

HUGE = np.array([[-1e4, 0, 1e4], [-1e4, -1e4, -1e4], [-np.inf, 1, 2]], "float32")
WITH_NAN = np.array([[1, np.nan, 3], [2, 5, 5]], "float32")
NO_AXIS = Bad("rank 2 has no axis 2", floats(2, 3), axis=2)
TIES = ints(5, 67, low=0, high=4)


def over_one_axis(op, reference, *more, of=floats, **options):
    calls = Call(of(3, 67), axis=-1), Call(of(5, 3, 2), axis=1), Call(of(5, 1), axis=1), Call(of(3, 2), axis=None)
    return Case(op, reference, *calls, NO_AXIS, *more, **options)


def reduction(op, reference, *more, of=floats, **options):
    calls = Call(of()), Call(of(3, 4, 5), axis=(0, -1), keepdims=True), Bad("named once", of(2, 3), axis=(1, -1))
    return over_one_axis(op, reference, *calls, *more, of=of, **options)


def near_one(*shape):
    return floats(*shape, low=0.8, high=1.2)


def logsumexp(x, axis=None, keepdims=False):
    peak = np.max(x, axis, keepdims=True)
    result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result if keepdims else np.squeeze(result, axis)


def log_softmax(x, axis=-1):
    return x - logsumexp(x, axis, keepdims=True)


def top_k(x, k):
    order = np.argsort(-x, kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order


def normalize(x, axis=-1, order=2):
    return x / np.maximum((abs(x) ** order).sum(axis, keepdims=True) ** (1 / order), 1e-7)


CASES = [
    reduction(
        ops.sum,
        np.sum,
        Call(bools(300)),
        Call(ints(99, low=0, dtype="int8")),
        Call(floats(0, 3), 0),
        Call(floats(70_001, low=0, high=1)),
    ),
    reduction(ops.prod, np.prod, Call(ints(2, 3), 1), Call(floats(0)), of=near_one),
    reduction(ops.mean, np.mean, Call(ints(9)), Call(bools(9)), Call(positive(70_001))),
    reduction(ops.var, np.var, Call(floats(67, low=99, high=101))),
    Case(
        ops.std, np.std, Call(floats(3, 67), -1), Call(floats(3, 4, 5), (0, 2), keepdims=True), Call(ints(9)), NO_AXIS
    ),
    *(
        reduction(
            op,
            reference,
            Call(TIES, 1),
            Call(bools(3, 2), 1),
            Call(WITH_NAN, 1),
            Call(floats(9, 2), 1, initial=0.5),
            Call(floats(0), initial=1.0),
            Bad("empty axis", floats(0)),
        )
        for op, reference in ((ops.max, np.max), (ops.min, np.min))
    ),
    *(
        over_one_axis(
            op,
            reference,
            Call(TIES, 1),
            Call(bools(3, 4), 1),
            Call(WITH_NAN, 1),
            Call(floats(2, 3), keepdims=True),
            Call(ints(9, low=0, dtype="uint8")),
        )
        for op, reference in ((ops.argmax, np.argmax), (ops.argmin, np.argmin))
    ),
    reduction(ops.any, np.any, Call(bools(0)), Call(floats(2)), of=bools),
    reduction(ops.all, np.all, Call(bools(0)), Call(floats(2)), of=bools),
    over_one_axis(ops.count_nonzero, np.count_nonzero, of=ints),
    over_one_axis(ops.cumsum, np.cumsum, Call(bools(9)), Call(ints(3, 4), 0)),
    over_one_axis(
        ops.average,
        np.average,
        Call(floats(3, 4), 0, positive(3)),
        Call(floats(3, 4), None, positive(3, 4)),
        Bad("fit neither", floats(3, 4), 0, floats(4)),
    ),
    Case(ops.moments, lambda x, axes: (x.mean(axes), x.var(axes)), Call(floats(3, 4, 5), (0, 1))),
    reduction(ops.logsumexp, logsumexp, Call(HUGE, 1)),
    over_one_axis(
        ops.softmax, lambda x, axis=-1: np.exp(log_softmax(x, axis)), Call(HUGE), Call(floats(3, 4, 5), (0, 2))
    ),
    over_one_axis(ops.log_softmax, log_softmax, Call(HUGE), Call(floats(3, 4, 5), (0, 2))),
    over_one_axis(ops.sort, np.sort, Call(TIES), Call(WITH_NAN)),
    over_one_axis(
        ops.argsort, lambda x, axis=-1: np.argsort(x, axis, kind="stable"), Call(TIES), Call(WITH_NAN), Call(bools(9))
    ),
    Case(ops.top_k, top_k, Call(floats(3, 67), 5), Call(TIES, 30), Call(floats(4), 4), Bad("k=5", floats(4), 5)),
    Case(
        ops.in_top_k,
        lambda targets, x, k: (x > x[np.arange(len(x)), targets, None]).sum(1) < k,
        Call(ints(9, low=0, high=5), floats(9, 5), 2),
        Call(ints(5, low=0, high=67), TIES, 20),
    ),
    Case(
        ops.norm,
        np.linalg.norm,
        *(Call(floats(3, 5), order, 1) for order in (None, 0, 1, 2, 3, np.inf, -np.inf)),
        *(Call(floats(3, 2, 5), order, (0, 2), True) for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
        Call(floats(2, 3, 4)),
        Bad("no ord=3", floats(3, 3), 3),
    ),
    Case(
        ops.normalize,
        normalize,
        Call(floats(3, 67)),
        Call(floats(3, 5), 0, 1),
        Call(np.zeros(3, "float32")),
        Bad("order", floats(3), order=0),
    ),
]

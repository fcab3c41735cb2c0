"""Sparse cross-entropy, from logits and from probabilities."""

import math
from typing import Any, NamedTuple

from mila import config
from mila.backend.contracts.fused import LABEL_ADVICE, NO_CLASS
from mila.backend.core import Buffer, Operation, Range, Spec, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.maths import exp
from mila.backend.cpu.codegen.pointers import Floats, Ints, as_element
from mila.backend.cpu.codegen.vectors import LANES, Vector, lane_numbers, largest, load, select, splat, store, total
from mila.backend.cpu.operations.indexing import check
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext

_EPSILON = 1e-7


class _Rows(NamedTuple):
    """scores: (rows, width), of which the first `classes.limit` columns count."""

    scores: Floats
    targets: Ints
    width: int
    classes: Range
    ignored: int


@helper
def _load_scores(x: Floats, index: int, count: int) -> Vector:
    """Past `count`, scores that get no weight."""
    values = load(x, index, count)
    return values if count >= LANES else select(lane_numbers() < count, values, -math.inf)


@helper
def _row_max(x: Floats, length: int) -> float:
    highest = splat(-math.inf)
    for i in range(0, length, LANES):
        values = _load_scores(x, i, length - i)
        highest = select(values > highest, values, highest)
    return largest(highest)  # type: ignore[no-any-return]


@helper
def _counts(rows: _Rows, row: int) -> bool:
    return rows.targets[row] != rows.ignored and check(rows.classes, rows.targets[row])


@helper
def _write_loss(losses: Floats, rows: _Rows, row: int) -> tuple[float, float]:
    """Gives the row's highest logit and the logarithm of its sum of weights."""
    logits, classes = rows.scores + row * rows.width, rows.classes.limit
    highest, sums = _row_max(logits, classes), splat(0.0)
    for i in range(0, classes, LANES):
        sums += exp(_load_scores(logits, i, classes - i) - highest)
    log_sum = math.log(total(sums))
    losses[row] = log_sum - (logits[rows.targets[row]] - highest) if _counts(rows, row) else 0
    return highest, log_sum


@helper
def _write_gradient(dlogits: Floats, dloss: float, highest: float, log_sum: float, rows: _Rows, row: int) -> None:
    start, target, counts = row * rows.width, rows.targets[row], _counts(rows, row)
    for i in range(0, rows.width, LANES):
        p = exp(_load_scores(rows.scores, start + i, rows.classes.limit - i) - highest - log_sum)
        gradient = select(lane_numbers() == target - i, p - 1.0, p) * dloss
        store(dlogits, start + i, gradient if counts else splat(0.0), rows.width - i)


@kernel
def _from_logits(
    losses: Floats, normalizers: Floats, dlogits: Floats, dlosses: Floats, rows: _Rows, first: int, last: int
) -> None:
    """normalizers: (rows, 2). Given `dlosses`, it also writes the gradient, which may overwrite the logits."""
    for row in range(first, last):
        highest, log_sum = _write_loss(losses, rows, row)
        if normalizers:
            normalizers[2 * row], normalizers[2 * row + 1] = highest, log_sum
        if dlogits:
            _write_gradient(dlogits, dlosses[row], highest, log_sum, rows, row)


@kernel
def _from_logits_backward(
    dlogits: Floats, dlosses: Floats, normalizers: Floats, rows: _Rows, first: int, last: int
) -> None:
    for row in range(first, last):
        _write_gradient(dlogits, dlosses[row], normalizers[2 * row], normalizers[2 * row + 1], rows, row)


@helper
def _clipped(p: Floats, i: int) -> float:
    low, high = as_element(p, _EPSILON), as_element(p, 1 - _EPSILON)
    return low if p[i] < low else high if p[i] > high else p[i]  # type: ignore[no-any-return]


@helper
def _clipped_sum(p: Floats, length: int) -> float:
    sums = splat(0.0)
    for i in range(0, length, LANES):
        values = load(p, i, length - i)
        values = select(values < _EPSILON, _EPSILON, select(values > 1 - _EPSILON, 1 - _EPSILON, values))
        sums += select(lane_numbers() < length - i, values, 0.0)
    return total(sums)  # type: ignore[no-any-return]


@kernel
def _from_probabilities(losses: Floats, rows: _Rows, first: int, last: int) -> None:
    for row in range(first, last):
        p = rows.scores + row * rows.width
        losses[row] = (
            math.log(_clipped_sum(p, rows.width) / _clipped(p, rows.targets[row])) if _counts(rows, row) else 0
        )


@kernel
def _from_probabilities_backward(dp: Floats, dlosses: Floats, rows: _Rows, first: int, last: int) -> None:
    for row in range(first, last):
        p, counts = rows.scores + row * rows.width, _counts(rows, row)
        shared = dlosses[row] / _clipped_sum(p, rows.width)
        for i in range(rows.width):
            gradient = shared - dlosses[row] / p[i] if i == rows.targets[row] else shared
            dp[row * rows.width + i] = gradient if counts and _clipped(p, i) == p[i] else 0


class _SparseLoss(Operation[CpuContext]):
    def measure(self, classes: int, ignore_class: int | None) -> None:
        self.classes = self.range_of("labels", classes, LABEL_ADVICE)
        self.ignored = NO_CLASS if ignore_class is None else ignore_class

    def for_rows(self, function: kernel, *buffers: Buffer | None, scores: Buffer, targets: Buffer) -> None:
        rows = _Rows(scores, targets, scores.shape[-1], self.classes, self.ignored)
        self.context.for_ranges(targets.size, function, *buffers, rows, nanoseconds=scores.size / 2 + 20 * targets.size)


@register("softmax_cross_entropy", "cpu")
@widened
class SoftmaxCrossEntropy(_SparseLoss):
    def build(self, logits: Spec, targets: Spec, *, ignore_class: int | None, classes: int) -> None:
        self.measure(classes, ignore_class)
        self.normalizers = self.saved((targets.size, 2))

    def forward(self, losses: Buffer, logits: Buffer, targets: Buffer) -> None:
        self.for_rows(_from_logits, losses, self.normalizers, None, None, scores=logits, targets=targets)

    def backward(self, dlogits: Buffer, dlosses: Buffer, logits: Buffer, targets: Buffer) -> None:
        self.for_rows(_from_logits_backward, dlogits, dlosses, self.normalizers, scores=logits, targets=targets)


@register("softmax_cross_entropy_and_gradient", "cpu")
@widened
class SoftmaxCrossEntropyAndGradient(_SparseLoss):
    def build(self, logits: Spec, targets: Spec, dlosses: Spec, *, ignore_class: int | None, classes: int) -> None:
        self.measure(classes, ignore_class)

    def forward(self, dlogits: Buffer, losses: Buffer, logits: Buffer, targets: Buffer, dlosses: Buffer) -> None:
        self.for_rows(_from_logits, losses, None, dlogits, dlosses, scores=logits, targets=targets)


@register("cross_entropy", "cpu")
@widened
class CrossEntropy(_SparseLoss):
    @classmethod
    def supports(cls, context: Any, *inputs: Any, **settings: Any) -> bool:
        return config.epsilon() == _EPSILON

    def build(self, probabilities: Spec, targets: Spec, *, ignore_class: int | None) -> None:
        self.measure(probabilities.shape[-1], ignore_class)

    def forward(self, losses: Buffer, probabilities: Buffer, targets: Buffer) -> None:
        self.for_rows(_from_probabilities, losses, scores=probabilities, targets=targets)

    def backward(self, dp: Buffer, dlosses: Buffer, probabilities: Buffer, targets: Buffer) -> None:
        self.for_rows(_from_probabilities_backward, dp, dlosses, scores=probabilities, targets=targets)

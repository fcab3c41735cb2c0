"""Intersection over union, for segmentation, from a running confusion matrix."""

from collections.abc import Sequence

from mila import checks, dtypes, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike, primitives
from mila.losses import inputs, judging, labels
from mila.metrics import decisions
from mila.metrics.metric import Metric
from mila.metrics.tables import histogram
from mila.ops import masking
from mila.ops.probabilities import culprit

__all__ = ["BinaryIoU", "IoU", "MeanIoU", "OneHotIoU", "OneHotMeanIoU"]

_ADVICE = "Number the classes from 0 to below `num_classes`, or name a void label in `ignore_class`."
_UNDECIDED = (
    "expects class numbers, but got a prediction of <value>, as from probabilities or logits. "
    "Pass `sparse_y_pred=False`, or use `BinaryIoU` for a single output."
)


class IoU(Metric):
    """The mean over `target_class_ids` of true positives / (true positives + false positives + false negatives).

    Targets and predictions are class numbers, or scores along `axis` where `sparse_y_true` or `sparse_y_pred` is off.
    """

    _direction = "up"

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: PolicyLike = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        super().__init__(dtype or "int32", name)
        self.num_classes = checks.integer(self, "num_classes", num_classes)
        self.target_class_ids = [int(i) for i in target_class_ids]
        if not self.target_class_ids or not set(self.target_class_ids) <= set(range(num_classes)):
            raise ValueError(
                f"{type(self).__name__} needs `target_class_ids` in [0, {num_classes}), but got {target_class_ids}."
            )
        self.ignore_class, self.axis = ignore_class, axis
        self.sparse_y_true, self.sparse_y_pred = sparse_y_true, sparse_y_pred
        self.total_cm = self._add_sum("total_confusion_matrix", (num_classes, num_classes))

    def _true_classes(self, y_true: TensorLike) -> Tensor:
        return ops.convert_to_tensor(y_true) if self.sparse_y_true else ops.argmax(y_true, axis=self.axis)

    def _chosen_classes(self, y_pred: TensorLike) -> Tensor:
        return ops.convert_to_tensor(y_pred) if self.sparse_y_pred else ops.argmax(y_pred, axis=self.axis)

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None) -> None:
        with judging.judged_by(self, inputs.mask_of(y_pred), sample_weight):
            truth, chosen = self._true_classes(y_true), self._chosen_classes(y_pred)
            if truth.size != chosen.size:
                raise ValueError(
                    f"{culprit()} needs one class number for each target, but got shape {chosen.shape} for "
                    f"targets of shape {truth.shape}. For a score per class, pass `sparse_y_pred=False`, and for "
                    "one-hot targets `sparse_y_true=False`."
                )
            weights = inputs.weights_for(truth.shape, "float32", sample_weight, masking.of_scores(truth, y_pred))
            weights = ops.ones(truth.shape, "float32") if weights is None else ops.broadcast_to(weights, truth.shape)
            if self.ignore_class is not None:
                weights = ops.where(truth == self.ignore_class, 0, weights)
            truth, chosen = (ops.where(weights == 0, 0, ops.reshape(x, truth.shape)) for x in (truth, chosen))
            if dtypes.is_float(chosen.dtype):
                judging.refuse(decisions.have_fractions(chosen), _UNDECIDED, chosen)
            classes = ops.arange(self.num_classes)
            truth, chosen = (
                primitives.gather(classes, labels.whole(x), axis=0, what="classes", advice=_ADVICE)
                for x in (truth, chosen)
            )
            self.total_cm.assign_add(histogram(truth * self.num_classes + chosen, weights, self.total_cm.shape))

    def result(self) -> Tensor:
        matrix = self.total_cm.value
        overlaps = ops.sum(matrix * ops.eye(self.num_classes), axis=0)
        unions = ops.sum(matrix, axis=0) + ops.sum(matrix, axis=1) - overlaps
        counted = [float(self.target_class_ids.count(i)) for i in range(self.num_classes)]
        seen = ops.where(unions > 0, counted, 0.0)
        total = ops.sum(seen * ops.divide_no_nan(overlaps, unions))
        return ops.cast(ops.divide_no_nan(total, ops.sum(seen)), "float32")


class MeanIoU(IoU):
    """`IoU` over all classes that occur."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: PolicyLike = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        every_class = range(checks.integer(self, "num_classes", num_classes))
        super().__init__(num_classes, every_class, name, dtype, ignore_class, sparse_y_true, sparse_y_pred, axis)


class OneHotIoU(IoU):
    """`IoU` for one-hot targets, and by default for a score for each class."""

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: PolicyLike = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(num_classes, target_class_ids, name, dtype, ignore_class, False, sparse_y_pred, axis)


class OneHotMeanIoU(MeanIoU):
    """`OneHotIoU` over all classes that occur."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: PolicyLike = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(num_classes, name, dtype, ignore_class, False, sparse_y_pred, axis)


class BinaryIoU(IoU):
    """`IoU` for one output, which means class 1 from `threshold` up."""

    def __init__(
        self,
        target_class_ids: Sequence[int] = (0, 1),
        threshold: float = 0.5,
        name: str | None = None,
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(2, target_class_ids, name, dtype)
        self.threshold = checks.number(self, "threshold", threshold, "(-inf, inf)")

    def _true_classes(self, y_true: TensorLike) -> Tensor:
        """Resizing a mask leaves fractions at its edges."""
        return ops.round(inputs.as_wide(y_true))

    def _chosen_classes(self, y_pred: TensorLike) -> Tensor:
        return inputs.as_wide(decisions.comparable(y_pred, [self.threshold], "pass `threshold=0`")) >= self.threshold

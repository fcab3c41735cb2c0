"""`Loss`: weighs, masks and reduces what `call` gives."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from mila import checks, config, dtype_policies, dtypes, naming, ops, registry, tree
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike, sharing
from mila.losses import counts, crossentropy, embeddings, inputs, judging, pairing, sequences
from mila.ops import masking
from mila.registry.configurable import Configurable
from mila.registry.recording import recordable
from mila.tree import Nested

Batch: TypeAlias = Nested[TensorLike | None]

MEAN = "sum_over_batch_size"
_UNREDUCED = ("none", None)
_REDUCTIONS = (MEAN, "mean", "mean_with_sample_weight", "sum", *_UNREDUCED)
_OF_CLASS_NUMBERS = (
    crossentropy.categorical_generalized_cross_entropy,
    crossentropy.sparse_categorical_crossentropy,
    crossentropy.sparse_categorical_focal_crossentropy,
    embeddings.circle,
    sequences.ctc,
)


class Loss(Configurable):
    """The base of all losses. A subclass writes `call(y_true, y_pred)` in ops, and returns a loss for each sample.

    Calling the object weighs those by `sample_weight`, leaves out the masked ones, and applies `reduction`.
    """

    _takes_class_numbers = False
    """`call` gets both inputs as they are, which spares a float32 copy of 16-bit logits."""

    def __init__(self, name: str | None = None, reduction: str | None = MEAN, dtype: PolicyLike = None) -> None:
        self.name = name or naming.unique(type(self).__name__)
        self.reduction = checks.one_of(self, "reduction", reduction, _REDUCTIONS)
        self._has_dtype = dtype is not None
        self.dtype = dtype_policies.get(dtype or config.floatx()).compute_dtype

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """The loss of each sample."""
        raise NotImplementedError(f"{type(self).__name__} needs a `call(y_true, y_pred)` that gives the losses.")

    @recordable
    def __call__(self, y_true: Batch, y_pred: Batch, sample_weight: TensorLike | None = None) -> Tensor:
        mask, is_builtin = inputs.mask_of(y_pred), self._is_builtin()
        with judging.judged_by(self, mask, sample_weight, is_final=is_builtin and self.reduction not in _UNREDUCED):
            targets, predictions = y_true, y_pred
            if not self._takes_class_numbers:
                targets, predictions = self._converted(y_true), self._converted(y_pred)
                targets = inputs.per_step(targets, predictions, mask, sample_weight)
            losses = pairing.row_by_row(self.call, targets if is_builtin else judging.tamed(targets), predictions)
            return self._reduce(losses, y_pred, sample_weight)

    def _is_builtin(self) -> bool:
        return judging.is_builtin(self.call)

    def _converted(self, values: Any) -> Any:
        if values is None:
            return None
        if tree.is_nested(values) and not all(isinstance(leaf, int | float) for leaf in tree.flatten(values)):
            return tree.map_structure(self._converted, values)
        return ops.convert_to_tensor(values, self.dtype)

    def _reduce(self, losses: TensorLike, y_pred: Batch, sample_weight: TensorLike | None) -> Tensor:
        declared = map(masking.declared_mask, (losses, sample_weight))
        mask = inputs.common_mask(masking.of_scores(losses, y_pred), *declared)
        losses = ops.convert_to_tensor(losses, self.dtype)
        dtype = dtypes.accumulator(self.dtype)
        weights = inputs.weights_for(losses.shape, dtype, sample_weight, mask)
        losses = inputs.weighted(losses, weights)
        masking.require_unpadded(y_pred, losses, weights)
        if self.reduction in _UNREDUCED or not losses.ndim:
            return ops.cast(losses, self.dtype)
        total = ops.sum(ops.cast(losses, dtype))
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            total = _divided(total, ops.sum(weights))
        elif self.reduction != "sum" and mask is not None:
            total = _divided(total, ops.sum(ops.cast(mask, dtype)) * (losses.size / max(mask.size, 1)))
        else:
            total = sharing.extrapolated(total) if self.reduction == "sum" else total / max(losses.size, 1)
            counts.report(None)
        return ops.cast(total, self.dtype)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, with `dtype` only if one was given."""
        return {name: value for name, value in super().get_config().items() if name != "dtype" or self._has_dtype}


def _divided(total: Tensor, count: Tensor) -> Tensor:
    """Where ranks share a batch, their rows may count unequally, so the count is that of the whole batch."""
    count = sharing.total(count)
    counts.report(count)
    return ops.divide_no_nan(sharing.extrapolated(total), count)


class LossFunctionWrapper(Loss):
    """Makes a `Loss` of a function `fn(y_true, y_pred, **kwargs)`."""

    def __init__(
        self,
        fn: Callable[..., Tensor],
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: PolicyLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.fn, self._fn_kwargs = fn, kwargs
        self._takes_class_numbers = fn in _OF_CLASS_NUMBERS

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if isinstance(y_true, Tensor) and isinstance(y_pred, Tensor) and not self._takes_class_numbers:
            y_true, y_pred = inputs.same_rank(y_true, y_pred)
        return pairing.row_by_row(partial(self.fn, **self._fn_kwargs), y_true, y_pred)

    def _is_builtin(self) -> bool:
        return super()._is_builtin() and judging.is_builtin(self.fn)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | (registry.serialize(self._fn_kwargs) if "fn" in config else {})

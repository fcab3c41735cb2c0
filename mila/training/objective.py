"""What a model learns from: the arguments of `compile`, and the loss of a batch."""

from __future__ import annotations

import inspect
import warnings
from typing import TYPE_CHECKING, Any

from mila import config, dtypes, naming, ops, registry, tree
from mila.callbacks.callback import Logs
from mila.data.packing import Tensors, present, unpack_x_y_sample_weight
from mila.graph import Tensor, sharing
from mila.graph.scope import scope, scoped
from mila.layers.layer import Layer
from mila.layers.tracking import layers_from
from mila.losses import counts, pairing
from mila.losses.inputs import rows_of
from mila.metrics import Metric
from mila.training.compiled_loss import CompiledLoss
from mila.training.compiled_metrics import CompiledMetrics
from mila.training.loss_tracker import LossTracker, Part, total_of
from mila.training.outputs import Outputs

if TYPE_CHECKING:
    from mila.training.trainer import Trainer


class Objective:
    """What `compile` was given. It is one object so that a model does not take these metrics for its own."""

    def __init__(self, model: Layer, arguments: dict[str, Any]) -> None:
        self.arguments, self._tracker = arguments, LossTracker()
        self._was_untrainable, self._frozen_layers = not model.trainable_weights, _count_frozen(model)
        self.loss = CompiledLoss(arguments["loss"], arguments["loss_weights"]) if present(arguments["loss"]) else None
        given = arguments["metrics"], arguments["weighted_metrics"]
        output_names = getattr(model, "output_names", None)
        self.metrics = CompiledMetrics(*given, output_names, self.loss) if present(given) else None

    @property
    def is_classification(self) -> bool:
        if self.loss is None:
            return False
        has_accuracy = self.metrics is not None and any("acc" in name for name in self.metrics.names)
        return has_accuracy or any(tree.flatten(self.loss.classifying()))

    @property
    def trackers(self) -> list[Metric]:
        compiled = [] if self.metrics is None else [self.metrics]
        return [self._tracker, *compiled, *(self.loss.trackers if self.loss else ())]

    def tracked_loss(
        self, model: Trainer, x: Tensors, y: Tensors, y_pred: Tensors, sample_weight: Tensors, training: bool
    ) -> Part:
        """The loss of the batch, which the logs now include."""
        mode = {"training": training} if "training" in inspect.signature(model.compute_loss).parameters else {}

        def overridden(y: Tensors, y_pred: Tensors) -> Tensor:
            return model.compute_loss(x, y, y_pred, sample_weight, **mode)

        is_builtin = registry.is_own(model.compute_loss)
        with counts.collected() as found:
            if is_builtin:
                parts = loss_parts(model, self.loss, y, y_pred, sample_weight)
            else:
                with scoped(owner=f"The `compute_loss` of {naming.owner(model)}"):
                    parts = [Part.of(pairing.refusing_accidents, overridden, y, y_pred)]
        self._tracker.add(parts, rows_of(x))
        loss = total_of(parts)
        if loss.ndim and is_builtin:  # With `reduction=None`, a tape sums over the rows.
            loss = sharing.extrapolated(loss)
        return Part(loss, counts.common(found))

    def test(self, model: Trainer, data: Tensors) -> Logs:
        """The built-in `test_step`."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = model(x, training=False)
        self.tracked_loss(model, x, y, y_pred, sample_weight, training=False)
        return model.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def weight_of_gradients(self, x: Tensors) -> int:
        """How much an unmasked batch counts among those whose gradients are accumulated."""
        if self.loss is not None and self.loss.is_summed:
            return 1
        return rows_of(x) if scope.share is None else scope.share.batch

    def require_frozen_on_purpose(self, model: Layer) -> None:
        """A model that was not built at `compile` had no weights yet, and tells only by its layers."""
        if not self._was_untrainable or (model.weights and _count_frozen(model) > self._frozen_layers):
            raise ValueError(
                f"{naming.owner(model)} has been frozen whole since its `compile`, so training it would change "
                "nothing: `trainable` takes effect at once. Set `trainable = True` before its own steps, and freeze "
                "it only for those of a model that holds it."
            )
        warnings.warn(f"{naming.owner(model)} has no trainable weights, so training changes nothing.", stacklevel=3)


def _count_frozen(model: Layer) -> int:
    return sum(not layer.trainable for layer in layers_from(model))


def loss_parts(model: Layer, loss: CompiledLoss | None, y: Tensors, y_pred: Tensors, weights: Tensors) -> list[Part]:
    """The compiled loss of each output, then the terms of the model's layers."""
    parts = [Part(ops.sum(ops.cast(term, dtypes.promote(term.dtype, config.floatx())))) for term in model.losses]
    if loss is not None:
        parts = loss(y, Outputs(y_pred, getattr(model, "output_names", None)), weights) + parts
    if not parts:
        raise ValueError(f"{naming.owner(model)} has no loss. Pass one to `compile`, or call `add_loss` in a layer.")
    return parts

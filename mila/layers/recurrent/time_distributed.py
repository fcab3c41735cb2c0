"""One layer, applied to every time step."""

from typing import Any

from mila import ops, tree
from mila.graph import Tensor
from mila.layers.arguments import parameters_of
from mila.layers.core.wrapper import Wrapper
from mila.layers.layer import InputSpec, Layer, Shape
from mila.layers.masks import with_mask
from mila.ops.masking import unmasked

__all__ = ["TimeDistributed"]


class TimeDistributed(Wrapper):
    """Applies a layer to each step of (batch, steps, ...), by treating all steps as one larger batch."""

    supports_masking = True

    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.input_spec = InputSpec(min_ndim=3)

    def build(self, input_shape: Shape = ()) -> None:
        super().build((None, *input_shape[2:]))

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None) -> Any:
        batch, steps = inputs.shape[:2]
        mask = inputs._keras_mask if mask is None else mask
        if mask is not None and mask.shape[:2] != (batch, steps):
            raise ValueError(f"{self._owner} expected a mask whose shape starts with {batch, steps}, not {mask.shape}.")

        def folded(x: Tensor) -> Tensor:
            return ops.reshape(x, (batch * steps, *x.shape[2:]))

        def unfolded(x: Tensor) -> Tensor:
            return ops.reshape(x, (batch, steps, *x.shape[1:]))

        def restored(y: Tensor) -> Any:
            if y._keras_mask is not None:
                return with_mask(unfolded(y), unfolded(y._keras_mask))
            is_per_step = mask is None or mask.ndim == 2
            return with_mask(unfolded(y), mask if is_per_step else ops.any(ops.reshape(mask, (batch, steps, -1)), -1))

        masks_rows = inputs.ndim == 3 and "mask" in parameters_of(type(self.layer).call)
        inner_mask = folded(mask) if mask is not None and (mask.ndim > 2 or masks_rows) else None
        rows = folded(inputs) if mask is None else with_mask(unmasked(folded(inputs)), inner_mask)
        return tree.map_structure(restored, self.layer(rows, training=training))

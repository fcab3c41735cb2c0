"""The steps of a layer's call on values, eager or traced: convert, check, build, pass on `training` and masks.

They are no methods of `Layer`, since users' subclasses have their own uses for names like `_prepare` and `_run`.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from mila import naming
from mila.backend.policy import get_context
from mila.graph import Tensor
from mila.graph.scope import scoped
from mila.graph.text import ENCODE_IT, is_text
from mila.layers import added_losses, conversion, frame, masks, rematerialization, symbolic
from mila.layers.arguments import Arguments
from mila.layers.building import Builder
from mila.layers.input_spec import check_inputs
from mila.layers.shapes import Shapes, symbols_for
from mila.layers.tracking import layers_from, layers_in
from mila.registry import is_own, marks

if TYPE_CHECKING:
    from mila.layers.layer import Layer


def run(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
    floats = conversion.float_dtype_of(layer)
    marked = marks.applying(marks.of(layer)) if marks.KEY in vars(layer) else nullcontext()
    with scoped(owner=naming.owner(layer), autocast=floats), marked:
        args, kwargs = conversion.converted(layer, args, kwargs, floats)
        given, was_built = Arguments(type(layer).call, args, kwargs), layer.built
        prepare(layer, given)
        try:
            outputs = _call_in_frame(layer, given)
        except BaseException:
            if not was_built:
                Builder.of(layer).retract()
            raise
    if Builder.of(layer).is_made_in_call:
        _require_keeper(layer)
    return outputs


def prepare(layer: Layer, given: Arguments) -> None:
    """Checks the inputs, and builds the layer for them if need be. They may be symbols."""
    if is_text(given.first) and not (layer.reads_text or layers_in(layer)) and is_own(type(layer)):
        raise ValueError(f"{naming.owner(layer)} expected numbers, but got text. {ENCODE_IT}")
    if layer.input_spec is not None:
        check_inputs(naming.owner(layer), layer.input_spec, given.first)
    if not layer.built:
        with get_context().lock:  # Several workers of a dataset may call it first.
            if not layer.built:
                layer._build_for(given)


def _call_in_frame(layer: Layer, given: Arguments) -> Any:
    training = given.settle_training(frame.current().training)
    handles_masks = masks.are_given(given) or masks.are_made_by(layer)
    mask = masks.hand_over(layer, given) if handles_masks else None
    with frame.inside(layer, training=training):
        outputs = rematerialization.called(layer, given)
        added_losses.penalize_activity(layer, outputs)
        if not handles_masks and isinstance(outputs, Tensor) and outputs.padding is None:
            return outputs
        return masks.handed_on(layer, given, mask, outputs)


def _require_keeper(layer: Layer) -> None:
    caller = frame.current().layer
    if caller is not None and layer.weights and layer not in layers_from(caller):
        raise ValueError(
            f"{naming.owner(caller)} makes {naming.owner(layer)} in `call`, so it would have new, untrained weights on "
            "every call. Make it in `__init__` or `build`, and keep it in an attribute."
        )
    Builder.of(layer).is_made_in_call = False


def infer(layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Symbols for what a call gives, found by tracing it."""
    return symbolic.infer(partial(run, layer), args, kwargs)


def build_within(layer: Layer, shapes: Shapes) -> None:
    """Builds the layers within it by tracing a call. Shapes do not tell floats from ids, so this tries both."""
    was_built = layer.built
    if all(inner.built for inner in layers_from(layer)[1:]):
        return
    try:
        layer.built = True
        try:
            infer(layer, *symbols_for(shapes, layer.compute_dtype))
        except (ValueError, TypeError) as error:
            try:
                infer(layer, *symbols_for(shapes, "int32"))
            except (ValueError, TypeError):
                raise error from None
    except BaseException:
        layer.built = was_built
        raise

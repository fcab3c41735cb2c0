"""How masks enter and leave a layer's call.

A layer that has `supports_masking` declares the mask of its outputs, as in Keras. Any other is judged by its
ops, which `graph.padding` follows. Whoever needs a mask asks `masking.wanted`, which refuses one that was lost.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from mila import naming, ops, tree
from mila.graph import Tensor
from mila.graph.padding import Padding
from mila.layers import hooks
from mila.layers.arguments import Arguments, parameters_of
from mila.layers.conversion import to_tensor
from mila.ops.masking import declared_mask, is_lost, padding_of, wanted, with_padding
from mila.registry import is_own

if TYPE_CHECKING:
    from mila.layers.layer import Layer


def are_given(given: Arguments) -> bool:
    """Whether a call may have a mask: on a tensor, within a nest, or as an argument."""
    is_bare = (isinstance(x, Tensor) and x.padding is None for x in given.args)
    return len(given.args) != 1 or not all(is_bare) or not given.kwargs.keys() <= {"training"}


def are_made_by(layer: Layer) -> bool:
    """Whether its outputs may get a mask although its inputs have none."""
    return layer.supports_masking and hooks.overrides(layer, "compute_mask")


def hand_over(layer: Layer, given: Arguments) -> Any:
    """Passes each argument's mask as `<name>_mask`, and the first one's as `mask`. Returns that for `compute_mask`.

    mila's own layers get the declared masks, and ask for more where they need it.
    """
    call, named = type(layer).call, given.named
    sources = {f"{name}_mask": value for name, value in named.items()} | {"mask": given.first}
    is_passed_by_hand = _has_mask_argument(given)
    for parameter, value in sources.items():
        if parameter not in given.parameters or named.get(parameter) is not None:
            continue
        if is_own(call):
            found = tree.map_structure(declared_mask, value)
        elif not is_passed_by_hand and _is_padded(value) and _reads(call, parameter):
            found = tree.map_structure(partial(wanted, naming.owner(layer)), value)
        else:
            found = masks_of(value)
        given.fill(parameter, found)
    passed = named.get("mask")
    return passed if _holds_masks(passed) else masks_of(given.first)


def handed_on(layer: Layer, given: Arguments, mask: Any, outputs: Any) -> Any:
    """The outputs of a call, with their masks."""
    leaves = tree.flatten(outputs)
    inputs = {id(x) for x in tree.flatten((given.args, given.kwargs))}
    stated = []
    if layer.supports_masking:  # `compute_mask` decides, unless `call` has given each output a mask itself.
        stated = [None if id(y) in inputs else declared_mask(y) for y in leaves]
        if any(own is None for own in stated):
            stated = tree.flatten(layer.compute_mask(given.first, mask))
    if not _holds_masks(stated) and not _is_padded(leaves):
        return outputs
    for index, (y, own) in enumerate(zip_longest(leaves, stated)):
        if isinstance(y, Tensor):
            padding = _left_over(layer, given, mask, y) if own is None else _stated(layer, given, mask, y, own)
            if padding is not y.padding and (id(y) in inputs or y.variable is not None):
                leaves[index] = with_padding(y, padding)
            else:
                y.padding = padding
    return tree.pack_sequence_as(outputs, leaves)


def of_outputs(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
    """What the layer's `compute_mask` gives for the arguments of a call."""
    given = Arguments(type(layer).call, args, kwargs)
    return layer.compute_mask(given.first, hand_over(layer, given))


def masks_of(structure: Any) -> Any:
    return tree.map_structure(lambda x: x._keras_mask if isinstance(x, Tensor) else None, structure)


def with_mask(x: Any, mask: Any) -> Any:
    """An alias of `x` that declares this mask."""
    if not isinstance(x, Tensor) or declared_mask(x) is mask:
        return x
    return with_padding(x, None if mask is None else Padding.of(x, to_tensor(mask, None)))


def _stated(layer: Layer, given: Arguments, mask: Any, y: Tensor, own: Any) -> Padding | None:
    """For an output that the layer gives a mask. That counts as declared only if the masks that it got were."""
    if is_lost(y) and _only_passes_masks(layer):
        return y.padding
    padding = Padding.of(y, ops.convert_to_tensor(own))
    sources = [source for x in tree.flatten(given.first) if (source := padding_of(x))]
    if not _holds_masks(mask) or all(source.declared for source in sources):
        return padding
    earlier = [y.padding, *(source for source in sources if source.masks[0] is own)]
    causal_in = next((source.causal_in for source in earlier if source and source.causal_in), None)
    return replace(padding, declared=False, causal_in=causal_in) if padding.covers(y.shape) else None


def _left_over(layer: Layer, given: Arguments, mask: Any, y: Tensor) -> Padding | None:
    """For any other output: what its ops made of the padding, unless the layer has used the mask up."""
    known = [leaf is not None for leaf in tree.flatten(mask)]
    # mila's merging layers also state none when one input has none, such as a table of positions. That uses none up.
    if layer.supports_masking and any(known) and (all(known) or not is_own(type(layer).compute_mask)):
        return None
    is_summary = y.padding is not None and not y.padding.places and not y.padding.is_sequence(y.shape)
    return None if is_summary and _has_mask_argument(given) else y.padding


def _only_passes_masks(layer: Layer) -> bool:
    """Such a layer of mila's may still be told to work along the steps, as in `LayerNormalization(axis=1)`."""
    takes_mask = any(name.endswith("mask") for name in parameters_of(type(layer).call))
    decides = takes_mask or hooks.overrides(layer, "compute_mask") or "supports_masking" in vars(layer)
    return is_own(type(layer)) and not decides


def _has_mask_argument(given: Arguments) -> bool:
    return any(name.endswith("mask") and _holds_masks(value) for name, value in given.named.items())


def _is_padded(structure: Any) -> bool:
    return any(map(padding_of, tree.flatten(structure)))


def _holds_masks(structure: Any) -> bool:
    return any(hasattr(leaf, "shape") for leaf in tree.flatten(structure))


@lru_cache(maxsize=1024)
def _reads(function: Callable[..., Any], parameter: str) -> bool:
    """Many a `call` has `mask=None` in its signature and never looks at it."""
    local = (*dis.haslocal, *dis.hasfree)
    steps = dis.get_instructions(inspect.unwrap(function))
    return parameter in tree.flatten([step.argval for step in steps if step.opcode in local and "LOAD" in step.opname])

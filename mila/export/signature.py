"""The shapes, dtypes and names of an exported model's inputs, and the names of its outputs."""

from collections.abc import Sequence
from typing import Any

from mila import config, dtypes, naming, tree
from mila.backend.core import Spec
from mila.graph.arrays import default_dtype
from mila.layers import InputSpec, KerasTensor, Layer


class Signature:
    """`given` lists an `InputSpec`, a `KerasTensor` or an example batch for each input, or one nest of them."""

    def __init__(self, model: Layer, given: Sequence[Any]) -> None:
        self._model, self._owner = model, naming.owner(model)
        found = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
        self.inputs = tree.map_structure(self._as_spec, found)
        leaves = tree.flatten(self.inputs)
        self.input_names = naming.distinct(_keys(self.inputs) or [x.name or "input" for x in leaves])

    def _as_spec(self, x: Any) -> InputSpec:
        if getattr(x, "shape", None) is None:
            raise ValueError(
                f"Cannot export {self._owner} without the shape of each input, but got {x!r}. "
                'Pass them like this: input_signature=[mila.InputSpec("float32", (None, 28, 28))].'
            )
        if x.dtype == "string":
            raise ValueError(f"Cannot export the text input of {self._owner}. Export the layers that take ids.")
        if isinstance(x, InputSpec | KerasTensor):
            return InputSpec(x.dtype or config.floatx(), x.shape, name=x.name)
        return InputSpec(default_dtype(dtypes.NUMPY.get(x.dtype, x.dtype)), (None, *x.shape[1:]))

    def specs(self, shapes: Sequence[tuple[int, ...]]) -> Any:
        leaves = zip(shapes, tree.flatten(self.inputs), strict=True)
        return tree.pack_sequence_as(self.inputs, [Spec(shape, x.dtype) for shape, x in leaves])

    def output_names(self, outputs: Any) -> list[str]:
        names = _keys(outputs) or getattr(self._model, "output_names", [])
        found = sum(leaf is not None for leaf in tree.flatten(outputs))
        return naming.distinct(names if len(names) == found else ["output"] * found, self.input_names)


def _keys(structure: Any) -> list[str]:
    is_flat_dict = isinstance(structure, dict) and not any(map(tree.is_nested, structure.values()))
    return [str(key) for key in sorted(structure)] if is_flat_dict else []

"""Reads off a model what its data must be like."""

from functools import cached_property
from typing import Any

from mila import dtypes, tree
from mila.data.schema import Schema


class ModelSchema(Schema):
    """It looks at the model only when asked, since most data needs no answer."""

    def __init__(self, model: Any, columns: dict[str, list[str]], learns: bool = False) -> None:
        self._model, self.columns, self.learns = model, columns, learns

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.takes_float64, self.takes_ids, self.label_rank)

    @cached_property
    def takes_float64(self) -> bool:  # type: ignore[override]
        users = [*self._model._flatten_layers(), *self._inputs(), *tree.flatten(self._model.loss)]
        return any(getattr(user, "dtype", None) == "float64" for user in users)

    @cached_property
    def takes_ids(self) -> bool:  # type: ignore[override]
        if inputs := self._inputs():
            return any(dtypes.is_integer(x.dtype) for x in inputs)
        leaves = (layer for layer in self._model._flatten_layers() if not layer._layers)
        return not all(layer.autocast and layer._convert_input_args for layer in leaves)

    @cached_property
    def label_rank(self) -> int | None:  # type: ignore[override]
        if outputs := getattr(self._model, "outputs", None):
            return len(outputs[0].shape) - 1
        return self.ANY_RANK if any("sparse" in name for name in loss_names(self._model.loss)) else None

    def _inputs(self) -> list[Any]:
        return self._model.inputs if self._model._declares_inputs else []


def loss_names(losses: Any) -> list[str]:
    """For each loss, in lower case, whatever it goes by: a name, a function or a class."""
    return [
        loss.lower() if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__).lower()
        for loss in tree.flatten(losses)
    ]

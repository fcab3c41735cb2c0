"""How the data of one call becomes loaders, in the form that the model expects."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

from mila import checks, dtypes, tree
from mila.data.arrays import ArraySource
from mila.data.loader import Loader, gives_batches, open_source
from mila.data.packing import Arrays, Data
from mila.data.schema import Schema
from mila.data.source import Source
from mila.data.table import ClassWeight, Table
from mila.layers import KerasTensor
from mila.layers.tracking import layers_from, layers_in
from mila.training.steps import Steps


class Arguments(NamedTuple):
    """The data as the user gave it."""

    x: Data
    y: Arrays = None
    sample_weight: Arrays = None
    class_weight: ClassWeight | None = None


def checked_count(owner: str, name: str, value: float | None) -> int | None:
    """A batch size or a number of steps. Whole floats pass, since `numpy.ceil` gives them."""
    if value is None:
        return None
    return checks.integer(owner, name, int(value) if isinstance(value, float) and value.is_integer() else value)


class Intake:
    """Serves one call. `columns` start as those of earlier training, and gain those of the data that `trains`."""

    def __init__(self, steps: Steps, inputs: list[KerasTensor], columns: dict[str, list[str]]) -> None:
        self._steps, self._inputs, self.columns = steps, inputs, dict(columns)
        self._sources: list[Source] = []

    def loader(
        self,
        data: Arguments | Table,
        batch_size: int | None,
        steps: int | None,
        shuffle: bool | str = False,
        trains: bool = False,
    ) -> Loader:
        """For training or testing, which all ranks do together."""
        context = None if self._steps.model.run_eagerly else self._steps.context
        if isinstance(data, Table):
            source: Source = ArraySource(data, batch_size, steps, shuffle, context)
        else:
            source = open_source(*data, batch_size, steps, shuffle, context, self.schema(trains))
        self._sources.append(source)
        return Loader(source, steps, wraps=trains, is_shared=True)

    def close(self) -> None:
        """Ends the workers of its loaders."""
        for source in self._sources:
            source.close()

    def split(self, data: Arguments, fraction: float) -> tuple[Table, Table]:
        """The rows for training, and the last ones for validation, which class weights leave alone."""
        if data.y is None and gives_batches(data.x):
            kind = type(data.x).__name__
            raise ValueError(f"`validation_split` needs arrays, but got a {kind}. Pass `validation_data`.")
        return Table(*data, self.schema(trains=True)).split(fraction)

    def schema(self, trains: bool = False) -> Schema:
        return _ModelSchema(self._steps, self._inputs, self.columns, trains)


class _ModelSchema(Schema):
    """It looks at the model only when asked, since most data needs no answer."""

    def __init__(self, steps: Steps, inputs: list[KerasTensor], columns: dict[str, list[str]], learns: bool) -> None:
        self._model, self._objective, self._inputs = steps.model, steps.objective, inputs
        self.columns, self.learns = columns, learns

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, tuple(getattr(self, field.name) for field in dataclasses.fields(Schema))

    @cached_property
    def takes_float64(self) -> bool:  # type: ignore[override]
        users = [*layers_from(self._model), *self._inputs, *tree.flatten(self._model.loss)]
        return any(getattr(user, "dtype", None) == "float64" for user in users)

    @cached_property
    def takes_ids(self) -> bool:  # type: ignore[override]
        if self._inputs:
            return any(dtypes.is_integer(x.dtype) for x in self._inputs)
        leaves = (layer for layer in layers_from(self._model) if not layers_in(layer))
        return not all(layer.autocast and layer._convert_input_args for layer in leaves)

    @cached_property
    def takes_text(self) -> bool:  # type: ignore[override]
        has_text_input = any(x.dtype == "string" for x in self._inputs)
        return has_text_input or any(layer.reads_text for layer in layers_from(self._model))

    @cached_property
    def takes_features(self) -> bool:  # type: ignore[override]
        return not self._inputs and any(layer.reads_columns for layer in layers_from(self._model))

    @cached_property
    def names(self) -> dict[str, dict[str, bool]]:  # type: ignore[override]
        return self._model._column_names()

    @cached_property
    def label_rank(self) -> int | None:  # type: ignore[override]
        if outputs := getattr(self._model, "outputs", None):
            return len(outputs[0].shape) - 1
        loss = None if self._objective is None else self._objective.loss
        return self.ANY_RANK if loss is not None and loss.is_sparse else None

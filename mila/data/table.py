"""Inputs, targets and weights that belong together, row by row."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, tree
from mila.data.columns import Column, to_columns
from mila.data.packing import Arrays, Data, pack_x_y_sample_weight, present
from mila.data.schema import UNKNOWN, Schema

ClassWeight = Mapping[int, float] | Mapping[str, float]

_READY = np.dtype("float32"), np.dtype("int32")


class Table:
    """A data set: equally long columns, nested as a step gets them. `rows` are those in use."""

    def __init__(
        self,
        x: Data,
        y: Arrays = None,
        sample_weight: Arrays = None,
        class_weight: ClassWeight | None = None,
        schema: Schema = UNKNOWN,
    ) -> None:
        self._given, self._class_weight, self.schema = (x, y, sample_weight), class_weight, schema
        self._convert()
        self.rows = range(len(self.columns[0]))

    def _convert(self) -> None:
        self._arrange(*_parts(*self._given, self._class_weight, self.schema))
        for column in self.columns:
            if not column.shape:
                raise ValueError(f"`{column.name}` needs a row for each sample, but is a single value.")
            column.refuse_merging()
        if len({len(column) for column in self.columns}) > 1:
            lengths = ", ".join(f"`{column.name}` has {len(column)}" for column in self.columns[:8])
            raise ValueError(
                f"All arrays need one row for each sample, but {lengths}. A list of arrays means several inputs or "
                "outputs; join a list of samples with `numpy.stack`."
            )

    def _arrange(self, x: Any, y: Any, sample_weight: Any) -> None:
        self.x, self.y, self._nested = x, y, pack_x_y_sample_weight(x, y, sample_weight)
        self.columns: list[Column] = present(self._nested)

    def is_among(self, objects: Iterable[object]) -> bool:
        """Whether a change to one of these objects could change the data."""
        sources = [self._class_weight, *(column.given for column in self.columns)]
        given = {id(source) for source in sources if source is not None}
        arrays = [column.values for column in self.columns if not column.is_lazy]
        return any(
            id(item) in given or (type(item) is np.ndarray and any(np.may_share_memory(item, x) for x in arrays))
            for item in objects
        )

    def refresh(self) -> None:
        """Takes the user's arrays as they are now."""
        before = len(self.columns[0])
        self._convert()
        if len(self.columns[0]) != before:
            raise ValueError(
                f"The data changed from {before} to {len(self.columns[0])} rows while it was in use. "
                "Call `fit` anew for each size, or use a `PyDataset`."
            )

    def nest(self, values: list[Any]) -> Any:
        """A batch with these values in the places of the columns."""
        remaining = iter(values)
        return tree.map_structure(lambda column: None if column is None else next(remaining), self._nested)

    def take(self, rows: slice | NDArray[Any] = slice(None)) -> Any:
        return self.nest([column.take(rows) for column in self.columns])

    def split(self, fraction: float) -> tuple[Table, Table]:
        """The first rows, weighted by class, and this fraction of the rows from the end."""
        at = int(len(self.rows) * (1 - fraction))
        if at in (0, len(self.rows)):
            raise ValueError(
                f"`validation_split={fraction}` leaves no rows on one side, of {len(self.rows)}. "
                "Pass more data or another fraction."
            )
        head, tail = copy.copy(self), copy.copy(self)
        tail.drop_class_weight()
        head.rows, tail.rows = self.rows[:at], self.rows[at:]
        return head, tail

    def drop_class_weight(self) -> None:
        if self._class_weight is not None:
            self._class_weight = None
            self._arrange(self.x, self.y, None)


def is_ready(x: object) -> bool:
    """Whether a step can take it as it is. That is worth asking, since a step on a small batch is mostly overhead."""
    return type(x) is np.ndarray and x.size > 0 and x.dtype in _READY


def batch_of(
    x: Arrays,
    y: Arrays = None,
    sample_weight: Arrays = None,
    class_weight: ClassWeight | None = None,
    schema: Schema = UNKNOWN,
    is_all: bool = True,
) -> Any:
    """One batch as arrays that a step can take. They may differ in length, as a graph's do.

    Unless it `is_all` of the data, it says nothing of how much a feature varies.
    """
    if is_ready(x) and (y is None or is_ready(y)) and sample_weight is None and class_weight is None:
        return pack_x_y_sample_weight(x, y)

    def taken(column: Column | None) -> NDArray[Any] | None:
        if column is None:
            return None
        if is_all:
            column.refuse_merging()
        return column.take()

    return tree.map_structure(taken, pack_x_y_sample_weight(*_parts(x, y, sample_weight, class_weight, schema)))


def _parts(x: Data, y: Arrays, sample_weight: Arrays, class_weight: ClassWeight | None, schema: Schema) -> list[Any]:
    inputs, targets = to_columns(x, "x", schema), to_columns(y, "y", schema)
    weights = to_columns(sample_weight, "sample_weight", UNKNOWN)
    if all(column is None or column.shape[:1] == (0,) for column in tree.flatten(inputs)):
        raise ValueError("The data or a batch of it is empty: `x` has no rows. Check the code that loads or slices it.")
    if class_weight is not None:
        weights = _class_weights(targets, weights, class_weight, schema)
    return [inputs, targets, weights]


def _labels_of(y: NDArray[Any], schema: Schema) -> NDArray[Any]:
    """The classes of targets that are labels, a column of labels, or one-hot rows."""
    if y.ndim > 1 and y.shape[-1] == 1:
        y = y[..., 0]
    elif y.ndim > 1 and schema.label_rank not in (y.ndim, schema.ANY_RANK) and 0 <= y.min() <= y.max() <= 1:
        y = y.argmax(axis=-1)
    return np.asarray(np.rint(y.astype("float64")))


def _class_weights(y: Any, sample_weight: Any, class_weight: ClassWeight, schema: Schema) -> Column:
    if sample_weight is not None:
        raise ValueError("Got both `class_weight` and sample weights. Multiply them into one `sample_weight`.")
    targets = tree.flatten(y)
    if y is None or len(targets) > 1:
        raise ValueError("`class_weight` needs exactly one array of targets. Use a `sample_weight` for each output.")
    if not isinstance(class_weight, Mapping) or not all(map(_is_class_number, class_weight)):
        raise ValueError(
            f"`class_weight` must map class numbers to weights, as in `{{0: 1.0, 1: 3.0}}`, but got {class_weight!r}. "
            "For a list of weights, pass `dict(enumerate(weights))`."
        )
    labels = _labels_of(targets[0].take(), schema)
    weights = np.ones(labels.shape)
    for label, weight in class_weight.items():
        weights[labels == float(label)] = checks.number("fit", f"class_weight[{label!r}]", weight)
    return Column(weights, "class_weight")


def _is_class_number(key: Any) -> bool:
    try:
        return float(key).is_integer()
    except (TypeError, ValueError):
        return False

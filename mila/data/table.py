"""Inputs, targets and weights that belong together, row by row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, tree
from mila.data.columns import Column, to_columns
from mila.data.packing import PARTS, pack_x_y_sample_weight

ClassWeight = Mapping[Any, float]


class Table:
    """A data set: equally long columns, nested as a step gets them. `rows` are those in use."""

    def __init__(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: ClassWeight | None = None
    ) -> None:
        self.x, self.y, self.sample_weight = _parts(x, y, sample_weight, class_weight)
        self._nested = pack_x_y_sample_weight(self.x, self.y, self.sample_weight)
        self.columns: list[Column] = [column for column in tree.flatten(self._nested) if column is not None]
        for column in self.columns:
            if not column.shape:
                raise ValueError(f"`{column.name}` needs a row for each sample, but is a single value.")
        if len({len(column) for column in self.columns}) > 1:
            lengths = ", ".join(f"`{column.name}` has {len(column)}" for column in self.columns[:8])
            raise ValueError(
                f"All arrays need one row for each sample, but {lengths}. A list of arrays means several inputs or "
                "outputs; join a list of samples with `numpy.stack`."
            )
        self.rows = range(len(self.columns[0]))

    def nest(self, values: list[Any]) -> Any:
        """A batch with these values in the places of the columns."""
        remaining = iter(values)
        return tree.map_structure(lambda column: None if column is None else next(remaining), self._nested)

    def take(self, rows: slice | NDArray[Any] = slice(None)) -> Any:
        return self.nest([column.take(rows) for column in self.columns])

    def split(self, fraction: float, class_weight: ClassWeight | None = None) -> tuple[Table, Table]:
        """The first rows, weighted by class, and this fraction of the rows from the end."""
        at = int(len(self.rows) * (1 - fraction))
        if at in (0, len(self.rows)):
            raise ValueError(
                f"`validation_split={fraction}` leaves no rows on one side, of {len(self.rows)}. "
                "Pass more data or another fraction."
            )
        head, tail = Table(self.x, self.y, self.sample_weight, class_weight), Table(self.x, self.y, self.sample_weight)
        head.rows, tail.rows = self.rows[:at], self.rows[at:]
        return head, tail


def batch_of(x: Any, y: Any = None, sample_weight: Any = None, class_weight: ClassWeight | None = None) -> Any:
    """One batch as arrays that a step can take. They may differ in length, as a graph's do."""
    nested = pack_x_y_sample_weight(*_parts(x, y, sample_weight, class_weight))
    return tree.map_structure(lambda column: None if column is None else column.take(), nested)


def _parts(x: Any, y: Any, sample_weight: Any, class_weight: ClassWeight | None) -> tuple[Any, Any, Any]:
    x, y, sample_weight = map(to_columns, (x, y, sample_weight), PARTS)
    if all(column is None or column.shape[:1] == (0,) for column in tree.flatten(x)):
        raise ValueError("The data or a batch of it is empty: `x` has no rows. Check the code that loads or slices it.")
    return x, y, sample_weight if class_weight is None else _class_weights(y, sample_weight, class_weight)


def labels_of(y: NDArray[Any]) -> NDArray[Any]:
    """The classes of targets that are labels, a column of labels, or one-hot rows."""
    if y.ndim > 1 and y.shape[-1] == 1:
        y = y[..., 0]
    elif y.ndim > 1 and 0 <= y.min() <= y.max() <= 1:
        y = y.argmax(axis=-1)
    return np.asarray(np.rint(y.astype("float64")))


def _class_weights(y: Any, sample_weight: Any, class_weight: ClassWeight) -> Column:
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
    labels = labels_of(targets[0].take())
    weights = np.ones(labels.shape)
    for label, weight in class_weight.items():
        weights[labels == float(label)] = checks.number("fit", f"class_weight[{label!r}]", weight)
    return Column(weights, "class_weight")


def _is_class_number(key: Any) -> bool:
    try:
        return float(key).is_integer()
    except (TypeError, ValueError):
        return False

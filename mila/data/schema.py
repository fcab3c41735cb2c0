"""What a model expects of its data, beyond what its layers can check."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mila.graph.text import is_text


@dataclass
class Schema:
    ANY_RANK: ClassVar[int] = -1

    columns: dict[str, list[str]] = field(default_factory=dict)
    """The labels of the DataFrames that it was trained on, by their place, such as `"x[0]"`."""
    takes_float64: bool = False
    takes_ids: bool = False
    """Whether a float may reach it as an integer, without a stop in float32."""
    label_rank: int | None = None
    """Targets of this rank hold class numbers, also if all are 0 or 1."""
    learns: bool = False
    """Whether new labels are added to `columns`."""
    takes_text: bool = False
    takes_features: bool = False
    """Whether a DataFrame of inputs means a dict: of the columns in `names`, or else of all numbers and strings."""
    names: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For `"x"` and `"y"`, the inputs or outputs that each take one column, and whether they are required."""

    def by_name(self, values: Any, place: str) -> Any:
        """A DataFrame as a dict of the columns that the model names, and anything else as it is."""
        if isinstance(values, Mapping) and place == "x" and self.takes_features and self.names.get("x"):
            return {name: values[name] for name in self._wanted(list(values), place)}
        if not is_frame(values) or place not in ("x", "y"):
            return values
        labels = list(map(str, values.columns))
        if place == "x" and self.takes_features and not self.names.get("x"):
            wanted = [str(label) for label, column in values.items() if _is_feature(column)]
        else:
            wanted = self._wanted(labels, place)
        if repeated := [label for label, count in Counter(labels).items() if count > 1 and label in wanted]:
            raise ValueError(f"`{place}` has several columns named {repeated[0]!r}. Drop or rename all but one.")
        return {name: values.iloc[:, labels.index(name)] for name in wanted} or values

    def _wanted(self, labels: list[str], place: str) -> list[str]:
        named = self.names.get(place, {})
        may_be_array = place == "y" or (len(named) == 1 and not self.takes_features)
        missing = [name for name, is_required in named.items() if is_required and name not in labels]
        if missing and not may_be_array:
            raise ValueError(
                f"The model takes the inputs {list(named)[:12]}, but the data has no column for {missing[:12]}. "
                "Name the columns like the inputs, or pass a list or dict with an array for each."
            )
        is_array = missing or (may_be_array and len(labels) == 1)
        return [] if is_array else [name for name in named if name in labels]

    def ordered(self, values: Any, name: str) -> Any:
        """A DataFrame with its columns in the order of training, and anything else as it is.

        Columns that share no label with those of training, or are only numbered, go by position, as an array's do.
        """
        if not is_frame(values):
            return values
        labels = list(map(str, values.columns))
        of_same_part = (known for place, known in self.columns.items() if place[0] == name[0])  # Of `x`, or of `y`.
        known = self.columns.get(name) or next((known for known in of_same_part if set(known) == set(labels)), [])
        if labels == known:
            return values
        if sorted(labels) == sorted(known) and len(set(known)) == len(known):
            places = {label: place for place, label in enumerate(labels)}
            return values.iloc[:, [places[label] for label in known]]
        if set(labels) & set(known) and not _is_numbered(labels):
            missing, new = list(Counter(known) - Counter(labels)), list(Counter(labels) - Counter(known))
            found = f"lacks {missing[:8]} and adds {new[:8]}" if missing or new else "repeats labels in another order"
            raise ValueError(
                f"The model was trained on other columns: `{name}` {found}. Give it the columns of training, or pass "
                "`frame.to_numpy()` to have them taken by position."
            )
        if self.learns and not (known and _is_numbered(labels)):
            self.columns[name] = labels
        return values


UNKNOWN = Schema()


def is_frame(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 2


def _is_feature(column: Any) -> bool:
    """Whether a program could take it, as it could not take dates or lists."""
    if column.dtype.kind != "O":
        return column.dtype.kind in "biufSU"
    values = np.asarray(column)
    return is_text(values) or all(isinstance(item, Real) for item in values)


def _is_numbered(labels: list[str]) -> bool:
    return all(label == str(place) for place, label in enumerate(labels))

"""What a model expects of its data, beyond what its layers can check."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, ClassVar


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

    def ordered(self, values: Any, name: str) -> Any:
        """A DataFrame with its columns in the order of training, and anything else as it is.

        Columns that share no label with those of training, or are only numbered, go by position, as an array's do.
        """
        if not hasattr(values, "iloc") or values.ndim != 2:
            return values
        labels = list(map(str, values.columns))
        alike = (known for place, known in self.columns.items() if place[0] == name[0] and set(known) == set(labels))
        known = self.columns.get(name) or next(alike, [])
        if labels == known:
            return values
        if sorted(labels) == sorted(set(known)) == sorted(known):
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


def _is_numbered(labels: list[str]) -> bool:
    return all(label == str(place) for place, label in enumerate(labels))

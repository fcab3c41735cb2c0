"""Says where a number that is not finite came from. This runs only after one has appeared."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mila import dtypes
from mila.compiler.origin import Origin
from mila.data.packing import PARTS, present, unpack_x_y_sample_weight

_CAUSES = (
    "Make sure that the data is scaled, and that nothing takes a logarithm or root of zero or divides by it. "
    "Otherwise training diverged: lower the learning rate, or set `global_clipnorm`."
)


def explain(finding: str, where: str, batch: Any, rows: Sequence[int] | None, origin: Origin | None) -> str:
    """The message for a step that was refused. `rows` are the batch's numbers in the user's arrays."""
    flaws = _flaws(batch, rows)
    if origin is not None:
        flaws = [flaws[origin.input]] if origin.input is not None else []
    sentences = [f"{where} met a number that is not finite or about to overflow, and so changed no weight.", finding]
    if origin is not None and origin.owner:
        sentences.append(f"{origin.owner} is the first to go wrong.")
    if found := [flaw for flaw in flaws if flaw]:
        return " ".join([*sentences, f"{', and '.join(found)}. Drop or fill in such values."])
    return " ".join([*sentences, _CAUSES])


def _flaws(batch: Any, rows: Sequence[int] | None) -> list[str | None]:
    """For each array of the batch, its first value that is not finite."""
    found: list[str | None] = []
    for name, part in zip(PARTS, unpack_x_y_sample_weight(batch), strict=True):
        for array in map(np.atleast_1d, present(part)):
            places = np.argwhere(~np.isfinite(array)) if dtypes.is_float(array.dtype.name) else np.empty(0)
            found.append(_flaw(name, array, tuple(places[0]), rows) if len(places) else None)
    return found


def _flaw(name: str, array: Any, place: tuple[int, ...], rows: Sequence[int] | None) -> str:
    row = f"{place[0]} of the batch" if rows is None else rows[place[0]]
    return f"`{name}` holds {array[place]} in row {row}"


def warn_of_loss(loss: object, flaws: Iterable[str] = ()) -> bool:
    """Evaluating changes nothing, so there such a loss is the answer. Warns of its cause, and tells whether it did."""
    if not isinstance(loss, float) or math.isfinite(loss):
        return False
    cause = "Make sure that the data is finite and scaled, and that the loss takes no logarithm or root of zero."
    if flaw := next(iter(flaws), None):
        cause = f"The data is not finite: {flaw}. Drop or fill in such values."
    warnings.warn(f"The loss is {loss}. {cause}", stacklevel=2)
    return True

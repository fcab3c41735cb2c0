"""Says where a number that is not finite came from. This runs only after one has appeared."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mila.compiler.origin import Origin
from mila.data.columns import flaw_in
from mila.data.packing import PARTS, present, unpack_x_y_sample_weight
from mila.graph.text import is_text

_CAUSES = (
    "Make sure that the data is scaled, and that nothing takes a logarithm or root of zero or divides by it. "
    "Otherwise training diverged: lower the learning rate, or set `global_clipnorm`."
)


def explain(finding: str, where: str, batch: Any, rows: Sequence[int] | None, origin: Origin | None) -> str:
    """The message for a step that was refused. `rows` are the batch's numbers in the user's arrays."""
    parts = zip(PARTS, unpack_x_y_sample_weight(batch), strict=True)
    arrays = [(name, array) for name, part in parts for array in present(part) if not is_text(array)]
    flaws = [flaw_in(np.atleast_1d(array), name, rows) for name, array in arrays]
    sentences = [f"{where} met a number that is not finite or about to overflow, and so changed no weight.", finding]
    if origin is not None:
        flaws = [flaw for place, flaw in enumerate(flaws) if place == origin.input]
        if origin.owner:
            sentences.append(f"{origin.owner} is the first to go wrong.")
    if found := [flaw for flaw in flaws if flaw]:
        return " ".join([*sentences, f"{', and '.join(found)}. Drop or fill in such values."])
    return " ".join([*sentences, _CAUSES])


def warn_of_loss(loss: object, flaws: Iterable[str] = ()) -> bool:
    """Evaluating changes nothing, so there such a loss is the answer. Warns of its cause, and tells whether it did."""
    if not isinstance(loss, float) or math.isfinite(loss):
        return False
    cause = "Make sure that the data is finite and scaled, and that the loss takes no logarithm or root of zero."
    if flaw := next(iter(flaws), None):
        cause = f"The data is not finite: {flaw}. Drop or fill in such values."
    warnings.warn(f"The loss is {loss}. {cause}", stacklevel=2)
    return True

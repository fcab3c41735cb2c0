"""Looks at the values of the data before training, and at the loss after it, so that no step pays for a check."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from mila import dtypes
from mila.data.shares import cut
from mila.data.source import Batches, Flaw
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable
from mila.training.steps import Steps


def refuse_spoiling(steps: Steps, flaws: Iterable[Flaw]) -> None:
    """A model may expect NaN, as for missing targets. So a step on each flawed batch decides, and is taken back."""
    for flaw in flaws:
        if _spoils(steps, flaw.batch):
            raise ValueError(
                f"The data is not finite: {flaw.description}, and a step on it would turn the weights into NaN. "
                "Nothing was trained. Drop or fill in such values."
            )


def _spoils(steps: Steps, batch: Any) -> bool:
    compiled, _ = steps.train.prepare(*cut(batch))
    before = {variable: variable.numpy() for variable in compiled.program.graph.writes}
    logged = set(steps.model.metrics_variables)
    try:
        steps.train.run(Batches(batch))
        return any(_is_spoilt(variable, value) for variable, value in before.items() if variable not in logged)
    except ValueError:  # NaN is no label or id.
        return True
    finally:
        for variable, value in before.items():
            variable.commit(Tensor.of(value))


def _is_spoilt(variable: Variable, before: Any) -> bool:
    after = variable.numpy()
    return dtypes.is_float(variable.dtype) and bool((np.isfinite(before) & ~np.isfinite(after)).any())


def warn_of_loss(loss: Any, flaws: Iterable[Flaw] = ()) -> bool:
    """Warns of a loss that is not finite, and tells whether it did."""
    if not isinstance(loss, float) or math.isfinite(loss):
        return False
    cause = (
        "Make sure that the data is finite and scaled, and that the loss takes no logarithm or root of zero. "
        "Otherwise training diverged: lower the learning rate or set `global_clipnorm`, and start afresh."
    )
    if flaw := next(iter(flaws), None):
        cause = f"The data is not finite: {flaw.description}. Drop or fill in such values."
    warnings.warn(f"The loss is {loss}. {cause}", stacklevel=2)
    return True

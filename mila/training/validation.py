"""The arguments of `fit` that ask for validation."""

import math
import warnings
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from mila import checks, tree
from mila.data.loader import gives_batches
from mila.data.packing import unpack_x_y_sample_weight
from mila.data.table import ClassWeight, Table, labels_of

_UNLIKELY = 1e-3


def split(x: Any, y: Any, sample_weight: Any, class_weight: ClassWeight | None, fraction: float) -> tuple[Table, Table]:
    """The rows for training, and the last ones for validation, which class weights leave alone."""
    if y is None and gives_batches(x):
        raise ValueError(f"`validation_split` needs arrays, but got a {type(x).__name__}. Pass `validation_data`.")
    return Table(x, y, sample_weight).split(fraction, class_weight)


def unpack(validation_data: Any) -> tuple[Any, Any, Any]:
    return (
        (validation_data, None, None) if gives_batches(validation_data) else unpack_x_y_sample_weight(validation_data)
    )


def schedule(validation_freq: int | Container[int]) -> Callable[[int], bool]:
    """Tells whether to validate after an epoch, counted from one."""
    if isinstance(validation_freq, Container):
        return validation_freq.__contains__
    every = checks.integer("fit", "validation_freq", validation_freq)
    return lambda epoch: epoch % every == 0


def warn_of_held_out_classes(held_out: Table) -> None:
    """A rare class may fall wholly into the last rows by chance. This warns where chance cannot explain it."""
    for column in tree.flatten(held_out.y):
        if column is None or column.is_lazy or len(column.shape) > 2:
            continue
        labels = labels_of(column.values)
        if labels.ndim > 1 or not np.isfinite(labels).all():
            continue
        seen = np.unique(labels[: held_out.rows.start])
        classes, counts = np.unique(labels[held_out.rows.start :], return_counts=True)
        chance = len(held_out.rows) / len(labels)
        most_by_chance = math.log(_UNLIKELY / (len(seen) + len(classes))) / math.log(chance)
        if lost := classes[~np.isin(classes, seen) & (counts > most_by_chance)].astype(int).tolist():
            warnings.warn(
                f"`validation_split` takes the last rows, before any shuffling, and they hold all samples of the "
                f"classes {lost[:10]} in `{column.name}`, which training will never see. Shuffle the data first.",
                stacklevel=3,
            )

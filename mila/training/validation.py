"""The arguments of `fit` that ask for validation."""

import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, tree
from mila.data.arrays import LARGEST_COPY
from mila.data.loader import gives_batches
from mila.data.packing import unpack_x_y_sample_weight
from mila.data.schema import Schema
from mila.data.table import ClassWeight, Table
from mila.training.schema import loss_names

_UNLIKELY = 1e-3
_CLASSIFYING = ("crossentropy", "hinge", "bce", "cce")


def split(
    x: Any, y: Any, sample_weight: Any, class_weight: ClassWeight | None, schema: Schema, fraction: float
) -> tuple[Table, Table]:
    """The rows for training, and the last ones for validation, which class weights leave alone."""
    if y is None and gives_batches(x):
        raise ValueError(f"`validation_split` needs arrays, but got a {type(x).__name__}. Pass `validation_data`.")
    return Table(x, y, sample_weight, class_weight, schema).split(fraction)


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


def refuse_held_out_classes(held_out: Table, losses: Any) -> None:
    """Among several targets, those of a loss that is no cross-entropy or hinge are passed over."""
    columns, names = tree.flatten(held_out.y), loss_names(losses)
    if len(columns) > 1 and tree.outline(losses) == tree.outline(held_out.y):
        columns = [y for y, name in zip(columns, names, strict=True) if any(word in name for word in _CLASSIFYING)]
    for column in columns:
        if column is None or len(column.shape) > 2 or len(column) * column.row_bytes > LARGEST_COPY:
            continue
        if lost := _lost_classes(column.take().reshape(len(column), -1), held_out.rows.start, held_out.schema):
            raise ValueError(
                f"`validation_split` takes the last rows, before any shuffling, and they hold all samples of the "
                f"classes {lost[:10]} in `{column.name}`, which training would never see. Shuffle the data first, or "
                "pass these rows as `validation_data`."
            )


def _lost_classes(y: NDArray[Any], start: int, schema: Schema) -> list[int]:
    """A rare class may fall wholly into the last rows by chance. These are sorted there, or too common for that."""
    if not np.isfinite(y).all():
        return []
    if y.shape[1] == 1:
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) > 2 and (classes != np.rint(classes)).any():
            return []
        labels = labels.ravel()
        seen, held_out = (np.bincount(part, minlength=len(classes)) for part in np.split(labels, [start]))
    elif schema.label_rank not in (2, schema.ANY_RANK) and y.min() >= 0 and np.isin(y, (y.min(), y.max())).all():
        classes, labels = np.arange(y.shape[1]), y.argmax(axis=1)
        seen, held_out = (part.sum(axis=0) for part in np.split(y > 0.5, [start]))
    else:
        return []
    is_sorted = np.count_nonzero(np.diff(labels)) < len(np.unique(labels)) <= len(labels) / 2
    most_by_chance = math.log(_UNLIKELY / len(classes)) / math.log(1 - start / len(y))
    is_lost = (seen == 0) & (held_out > (1 if is_sorted else most_by_chance))
    return [round(float(label)) for label in classes[is_lost]]

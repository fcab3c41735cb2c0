"""The arguments of `fit` that ask for validation."""

from collections.abc import Callable, Container
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, tree
from mila.data.arrays import LARGEST_COPY
from mila.data.held_out import lost_classes
from mila.data.loader import gives_batches
from mila.data.packing import unpack_x_y_sample_weight
from mila.data.schema import Schema
from mila.data.table import Table
from mila.training.intake import Arguments
from mila.training.objective import Objective


def unpack(validation_data: Any) -> Arguments | None:
    if validation_data is None:
        return None
    parts = (validation_data,) if gives_batches(validation_data) else validation_data
    return Arguments(*unpack_x_y_sample_weight(parts))


def schedule(validation_freq: int | Container[int]) -> Callable[[int], bool]:
    """Tells whether to validate after an epoch, counted from one."""
    if isinstance(validation_freq, Container) and not isinstance(validation_freq, str):
        return validation_freq.__contains__
    every = checks.integer("fit", "validation_freq", validation_freq)
    return lambda epoch: epoch % every == 0


def refuse_held_out_classes(held_out: Table, objective: Objective) -> None:
    """Among several targets, those of a loss that is no cross-entropy or hinge are passed over."""
    if objective.loss is None or not objective.is_classification:
        return
    columns, classifying = tree.flatten(held_out.y), objective.loss.classifying()
    if len(columns) > 1 and tree.outline(classifying) == tree.outline(held_out.y):
        columns = list(compress(columns, tree.flatten(classifying)))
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
    """`y` has a label or a one-hot row for each sample. Any other targets have no classes to lose."""
    if not np.isfinite(y).all():
        return []
    if y.shape[1] == 1:
        labels, classes = y.ravel(), len(np.unique(y))
        if classes > 2 and (y != np.rint(y)).any():
            return []
        trained, held_out = np.split(labels, [start])
    elif schema.label_rank not in (2, schema.ANY_RANK) and y.min() >= 0 and np.isin(y, (y.min(), y.max())).all():
        labels, classes = y.argmax(axis=1), y.shape[1]
        trained, held_out = (part.nonzero()[1] for part in np.split(y > 0.5, [start]))
    else:
        return []
    changes, distinct = np.count_nonzero(labels[1:] != labels[:-1]), len(np.unique(labels))
    is_sorted = changes < distinct <= len(labels) / 2
    lost = lost_classes(trained, held_out, classes, 1 - start / len(y), 1 if is_sorted else None)
    return [round(label) for label in lost]

"""Preparing NumPy arrays."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, ops
from mila.graph.operators import Operators


def to_categorical(x: Any, num_classes: int | None = None) -> Any:
    """One-hot rows for labels that count from zero. A last axis of length one is replaced. Tensors stay tensors."""
    labels: Any = x if isinstance(x, Operators) else np.asarray(x).astype("int64")
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    num_classes = int(num_classes or np.asarray(labels).max() + 1)
    if isinstance(x, Operators):
        return ops.one_hot(labels, num_classes)
    if (outside := labels[(labels < 0) | (labels >= num_classes)]).size:
        raise ValueError(
            f"to_categorical got the label {outside[0]}, which is out of range for {num_classes} classes. "
            "Number the classes from zero."
        )
    return (labels[..., None] == np.arange(num_classes)).astype("float64")


def normalize(x: Any, axis: int | None = -1, order: int = 2) -> Any:
    """Divides by the norm along `axis`, and leaves vectors of zeros alone. Tensors stay tensors."""
    if isinstance(x, Operators):
        return ops.normalize(x, axis=axis, order=order)
    norm = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(norm == 0, 1, norm)


def pad_sequences(
    sequences: Collection[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> NDArray[Any]:
    """Stacks sequences, filled with `value` or cut to `maxlen`, at their start (`"pre"`) or their end (`"post"`)."""
    checks.one_of("pad_sequences", "padding", padding, ("pre", "post"))
    checks.one_of("pad_sequences", "truncating", truncating, ("pre", "post"))
    rows = [np.asarray(sequence, dtype) for sequence in sequences]
    if any(row.ndim == 0 for row in rows):
        raise ValueError("pad_sequences takes a list of sequences. Wrap a single one in a list: `[sequence]`.")
    if len(steps := {row.shape[1:] for row in rows if len(row)} or {()}) > 1:
        raise ValueError(f"pad_sequences needs steps of one shape, but got {sorted(steps)}.")
    length = max(map(len, rows), default=0) if maxlen is None else checks.integer("pad_sequences", "maxlen", maxlen)
    widest = np.result_type(np.asarray(value, dtype), *{row.dtype for row in rows})
    padded = np.full((len(rows), length, *steps.pop()), value, widest)
    for target, row in zip(padded, rows, strict=True):
        if kept := min(len(row), length):
            place = slice(-kept, None) if padding == "pre" else slice(kept)
            target[place] = row[-kept:] if truncating == "pre" else row[:kept]
    return padded

"""Preparing NumPy arrays."""

from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mila import checks, ops
from mila.graph import Tensor
from mila.graph.faults import require
from mila.graph.operators import Operators
from mila.layers.preprocessing.precision import exactly, whole


def to_categorical(x: ArrayLike | Operators, num_classes: int | None = None) -> NDArray[np.float64] | Tensor:
    """One-hot rows for labels that count from zero. A last axis of length one is replaced. Tensors stay tensors."""
    labels: Any = x if isinstance(x, Operators) else exactly("to_categorical", x, "int64")
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    num_classes = int(num_classes or np.asarray(labels).max() + 1)
    advice = f"which is out of range for {num_classes} classes. Number the classes from zero."
    if isinstance(x, Operators):
        ids = whole("to_categorical", ops.convert_to_tensor(labels), num_classes - 1)
        require((ids >= 0) & (ids < num_classes), f"to_categorical got the label <value>, {advice}", ids)
        return ops.one_hot(ids, num_classes)
    if (outside := labels[(labels < 0) | (labels >= num_classes)]).size:
        raise ValueError(f"to_categorical got the label {outside[0]}, {advice}")
    return np.asarray(labels[..., None] == np.arange(num_classes), "float64")


def normalize(x: ArrayLike | Operators, axis: int | None = -1, order: int = 2) -> NDArray[np.floating] | Tensor:
    """Divides by the norm along `axis`, and leaves vectors of zeros alone. Tensors stay tensors."""
    if isinstance(x, Operators):
        return ops.normalize(x, axis=axis, order=order)
    norm = np.linalg.norm(x, order, axis, keepdims=True)
    normalized: NDArray[Any] = x / np.where(norm == 0, 1, norm)
    return normalized


def pad_sequences(
    sequences: Iterable[Sequence[float] | Sequence[str] | Sequence[Sequence[float]] | NDArray[Any]],
    maxlen: int | None = None,
    dtype: DTypeLike = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: ArrayLike = 0.0,
) -> NDArray[Any]:
    """Stacks sequences, filled with `value` or cut to `maxlen`, at their start (`"pre"`) or their end (`"post"`)."""
    checks.one_of("pad_sequences", "padding", padding, ("pre", "post"))
    checks.one_of("pad_sequences", "truncating", truncating, ("pre", "post"))
    sequences = list(sequences)
    if not all(isinstance(x, Sized) and getattr(x, "ndim", 1) and not isinstance(x, str) for x in sequences):
        raise ValueError("pad_sequences takes a list of sequences. Wrap a single one in a list: `[sequence]`.")
    longest = max(map(len, sequences), default=0)
    length = longest if maxlen is None else checks.integer("pad_sequences", "maxlen", maxlen)
    kept = slice(-length, None) if truncating == "pre" else slice(length)
    advice = "Pass a `dtype` that holds it, such as 'float32' or 'int64'."
    rows = [exactly("pad_sequences", sequence[kept], dtype, advice) for sequence in sequences]
    filler = exactly("pad_sequences", value, dtype, advice)
    steps = {row.shape[1:] for row in rows if len(row)} or {()}
    if len(steps) > 1:
        raise ValueError(f"pad_sequences needs steps of one shape, but got {sorted(steps)}.")
    padded = np.full((len(rows), length, *steps.pop()), filler, np.result_type(filler, *{row.dtype for row in rows}))
    for target, row in zip(padded, rows, strict=True):
        if len(row):
            start = length - len(row) if padding == "pre" else 0
            target[start : start + len(row)] = row
    return padded

"""Parting a dataset, or a folder's files, into a subset for training and one for validation."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from mila import tree
from mila.data import INFINITE_CARDINALITY
from mila.data.dataset import Dataset, listed
from mila.data.held_out import lost_classes
from mila.data.pipeline.elements import as_element, rows_in
from mila.random import seeds


@dataclass(frozen=True)
class Split:
    """Holds out the last of `count` files, in the order that `seed` gives them in Keras, or else in their own."""

    count: int
    held_out: int
    seed: int | None

    def indices(self, subset: str) -> NDArray[np.intp]:
        order = np.arange(self.count) if self.seed is None else np.random.RandomState(self.seed).permutation(self.count)
        edge = self.count - self.held_out
        return order[:edge] if subset == "training" else order[edge:]

    def lost_classes(self, labels: NDArray[np.generic], in_order: bool) -> list[int]:
        """The labels that training would never see. Chance may excuse a rare one, unless they come `in_order`."""
        if self.seed is not None or labels.ndim > 1:
            return []
        trained, held_out = labels[self.indices("training")], labels[self.indices("validation")]
        share = self.held_out / self.count
        return lost_classes(trained, held_out, len(np.unique(labels)), share, 0 if in_order else None)


_taken: dict[tuple[str, int], dict[Split, set[str]]] = {}
"""By folder and count of files, which subsets of each split the program has asked for."""


def require_apart(folder: str, split: Split, subset: str) -> None:
    """The two subsets come from two calls. This refuses the second if it shares files with the first."""
    taken = _taken.setdefault((folder, split.count), {})
    other = "validation" if subset == "training" else "training"
    waiting = [earlier for earlier, subsets in taken.items() if subsets == {other}]
    if waiting and split not in taken:
        first = waiting[-1]
        if shared := len(np.intersect1d(first.indices(other), split.indices(subset))):
            raise ValueError(
                f"The {subset} subset of {folder} with seed={split.seed} shares {shared} files with the {other} subset "
                f"that was taken with seed={first.seed}. Pass the same `seed` and `validation_split` for both, "
                "whatever `shuffle` is, or use subset='both'."
            )
    taken.setdefault(split, set()).add(subset)
    for earlier in waiting:
        taken[earlier].add(subset)


def split_dataset(
    dataset: Iterable[object],
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
) -> tuple[Dataset, Dataset]:
    """Splits an array, a tuple of arrays or a dataset in two, in memory. A size is a count or a fraction of samples."""
    batch_size = dataset.stage.batch_size if isinstance(dataset, Dataset) else None
    if tree.is_nested(dataset) or hasattr(dataset, "__array__"):
        columns = tuple(dataset) if isinstance(dataset, list | tuple) else dataset
        samples = list(rows_in(tree.map_structure(np.asarray, columns, is_leaf=lambda x: isinstance(x, list))))
    elif isinstance(dataset, Dataset) and dataset.cardinality() == INFINITE_CARDINALITY:
        raise ValueError("split_dataset cannot split an endless dataset. Call it before `repeat`.")
    else:
        samples = [row for batch in dataset for row in rows_in(batch)] if batch_size else list(dataset)
    total = len(samples)
    left = total - _count(right_size, total) if left_size is None else _count(left_size, total)
    right = total - left if right_size is None else _count(right_size, total)
    if min(left, right) < 1 or left + right > total:
        raise ValueError(f"split_dataset cannot take two parts of {left_size=} and {right_size=} from {total} samples.")
    if shuffle:
        random.Random(int(seeds.host_rng().integers(1 << 62)) if seed is None else seed).shuffle(samples)
    first, second = (listed(list(map(as_element, part))) for part in (samples[:left], samples[-right:]))
    return (first.batch(batch_size), second.batch(batch_size)) if batch_size else (first, second)


def _count(size: float | None, total: int) -> int:
    if size is None:
        raise ValueError("split_dataset needs a `left_size` or a `right_size`, such as 0.8.")
    return int(size) if isinstance(size, Integral) else round(size * total)

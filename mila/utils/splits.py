"""Parting a folder's files into a subset for training and one for validation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mila.data.held_out import lost_classes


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

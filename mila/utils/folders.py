"""Finding and labelling the files in a folder that has a subfolder for each class."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.backend import ranks
from mila.utils.arrays import to_categorical
from mila.utils.dataset import Dataset, indexed


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _composed(name: str) -> str:
    """macOS spells accents in file names differently from keyboards."""
    return unicodedata.normalize("NFC", name)


def _files_in(folder: Path, extensions: tuple[str, ...], follow_links: bool) -> list[str]:
    found = []
    for parent, subfolders, names in os.walk(folder, followlinks=follow_links):
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
        found += [(parent, name) for name in names if name.lower().endswith(extensions) and not _is_hidden(name)]
    return [os.path.join(*parts) for parts in sorted(found, key=lambda parts: tuple(map(_composed, parts)))]


def _class_folders(root: Path, class_names: Sequence[str] | None) -> dict[str, Path]:
    folders = {_composed(path.name): path for path in root.iterdir() if path.is_dir() and not _is_hidden(path.name)}
    names = sorted(folders) if class_names is None else class_names
    if missing := [name for name in names if _composed(name) not in folders]:
        raise ValueError(f"`class_names` has {missing}, but the subfolders of {root} are {sorted(folders)}.")
    return {name: folders[_composed(name)] for name in names}


@dataclass
class LabelledFiles:
    paths: NDArray[Any]
    labels: NDArray[Any] | None
    class_names: list[str] | None

    @classmethod
    def find(
        cls,
        directory: Any,
        extensions: tuple[str, ...],
        labels: Any,
        label_mode: str | None,
        class_names: Sequence[str] | None,
        follow_links: bool,
    ) -> Self:
        checks.one_of("A dataset", "label_mode", label_mode, ("int", "categorical", "binary", None))
        root, labels, advice = Path(directory).expanduser(), None if label_mode is None else labels, ""
        if not root.is_dir():
            raise FileNotFoundError(f"There is no folder {root}.")
        if isinstance(labels, str):
            checks.one_of("A dataset", "labels", labels, ["inferred"])
            folders = _class_folders(root, class_names)
            groups = [_files_in(folder, extensions, follow_links) for folder in folders.values()]
            paths, names = [path for group in groups for path in group], list(folders)
            labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
            advice = " Put them in a subfolder for each class, or pass `labels=None`."
        elif class_names:
            raise ValueError("`class_names` orders the subfolders, so it needs labels='inferred' and a `label_mode`.")
        else:
            paths = _files_in(root, extensions, follow_links)
            names = [] if labels is None else [str(label) for label in np.unique(labels)]
        if not paths:
            raise ValueError(f"Found no {', '.join(extensions)} files in {root}.{advice}")
        if labels is None:
            return cls(np.array(paths, object), None, None)
        if len(labels) != len(paths):
            raise ValueError(f"Got {len(labels)} labels for the {len(paths)} files in {root}. Give one for each.")
        return cls(np.array(paths, object), _encoded(np.asarray(labels), label_mode, names), names)

    def _pick(self, indices: Any) -> Self:
        return replace(self, paths=self.paths[indices], labels=None if self.labels is None else self.labels[indices])

    def datasets(
        self,
        read: Callable[[str], Any],
        dtype: str,
        batch_size: int | None,
        shuffle: bool,
        seed: int | None,
        validation_split: float | None,
        subset: str | None,
        verbose: bool,
    ) -> Any:
        """A dataset, or for `subset="both"` a list of two. A seed picks the same validation files as in Keras."""

        def dataset_of(part: LabelledFiles, shuffled: bool) -> Dataset:
            def load(indices: NDArray[Any]) -> Any:
                inputs = np.array([read(path) for path in part.paths[indices]], dtype)
                return inputs if part.labels is None else (inputs, part.labels[indices])

            dataset = indexed(load, len(part.paths), batch_size, shuffled, seed)
            dataset.class_names, dataset.file_paths = part.class_names, part.paths.tolist()
            return dataset

        count = len(self.paths)
        if verbose:
            ranks.say(f"Found {count} files{f' in {len(self.class_names)} classes' if self.class_names else ''}.")
        files = self._pick(np.random.RandomState(seed).permutation(count)) if shuffle and seed is not None else self
        if not validation_split and subset is None:
            return dataset_of(files, shuffle)
        who = "A split dataset"
        checks.one_of(who, "subset", subset, ("training", "validation", "both"))
        held_out = int(count * checks.number(who, "validation_split", validation_split, "(0, 1)"))
        if shuffle and seed is None:
            raise ValueError("Pass a `seed` with `validation_split`, so that the two subsets do not overlap.")
        if not held_out and subset != "training":
            raise ValueError(f"{validation_split=} leaves none of the {count} files for validation. Raise it.")
        training = dataset_of(files._pick(slice(count - held_out)), shuffle)
        validation = dataset_of(files._pick(slice(count - held_out, None)), False)
        return [training, validation] if subset == "both" else training if subset == "training" else validation


def _encoded(labels: NDArray[Any], label_mode: str | None, class_names: list[str]) -> NDArray[Any]:
    if label_mode == "categorical":
        return np.asarray(to_categorical(labels, len(class_names)), "float32")
    if label_mode == "int":
        return labels.astype("int32") if labels.dtype.kind in "iu" else labels
    if len(class_names) != 2:
        raise ValueError(f"label_mode='binary' needs two classes, but there are {len(class_names)}: {class_names}.")
    return labels.astype("float32")[:, None]

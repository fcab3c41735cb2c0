"""Finding and labelling the files in a folder that has a subfolder for each class."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.backend.core import Ints, Spec, ranks
from mila.data import Dataset, TensorSpec
from mila.data.checksums import sampled_rows
from mila.data.dataset import indexed
from mila.data.files import composed, files_in, is_hidden
from mila.data.pipeline.chance import Pass
from mila.data.pipeline.elements import rows_at
from mila.data.pipeline.pending import Call, Pending, Ready
from mila.data.pipeline.pool import workers_for_all_cores
from mila.data.pipeline.samples import Samples
from mila.data.pipeline.specs import spec_of
from mila.data.pipeline.stage import Stage
from mila.layers.preprocessing.precision import exactly
from mila.utils.arrays import to_categorical
from mila.utils.splits import Split, require_apart

_SPLIT = "A split dataset"


class FileKind(NamedTuple):
    name: str
    extensions: tuple[str, ...]


def _files_of_class(folder: Path, kind: FileKind, follow_links: bool) -> list[str]:
    """A folder may be empty, to keep the classes' numbers, but not full of files that would all be passed over."""
    found = files_in(folder, kind.extensions, follow_links)
    if not found and (others := files_in(folder, ("",), follow_links=True)):
        raise ValueError(
            f"The class folder {folder} has no {kind.name} that can be read, only files such as {others[0]}. Convert "
            "them, pass `follow_links=True` if they lie behind a link, or leave the folder out of `class_names`."
        )
    return found


def _class_folders(root: Path, class_names: Sequence[str] | None) -> dict[str, Path]:
    folders = {composed(path.name): path for path in root.iterdir() if path.is_dir() and not is_hidden(path.name)}
    names = sorted(folders) if class_names is None else class_names
    if missing := [name for name in names if composed(name) not in folders]:
        raise ValueError(f"`class_names` has {missing}, but the subfolders of {root} are {sorted(folders)}.")
    return {name: folders[composed(name)] for name in names}


class LabelledFiles:
    """The files of a kind below a folder. Their `labels` are those given, or with `"inferred"` their subfolders'."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        kind: FileKind,
        labels: Any,
        label_mode: str | None,
        class_names: Sequence[str] | None,
        follow_links: bool,
    ) -> None:
        checks.one_of("A dataset", "label_mode", label_mode, ("int", "categorical", "binary", None))
        root = Path(directory).expanduser()
        labels = None if label_mode is None else labels
        by_folder = isinstance(labels, str)
        if not root.is_dir():
            raise FileNotFoundError(f"There is no folder {root}.")
        if by_folder:
            checks.one_of("A dataset", "labels", labels, ["inferred"])
            folders = _class_folders(root, class_names)
            groups = [_files_of_class(folder, kind, follow_links) for folder in folders.values()]
            paths, names = [path for group in groups for path in group], list(folders)
            labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        elif class_names:
            raise ValueError("`class_names` orders the subfolders, so it needs labels='inferred' and a `label_mode`.")
        else:
            paths = files_in(root, kind.extensions, follow_links)
            names = [] if labels is None else [str(label) for label in np.unique(labels)]
        if not paths:
            advice = " Put them in a subfolder for each class, or pass `labels=None`." if by_folder else ""
            raise ValueError(f"Found no {kind.name} in {root}.{advice}")
        if labels is not None and len(labels) != len(paths):
            raise ValueError(f"Got {len(labels)} labels for the {len(paths)} files in {root}. Give one for each.")
        self.root, self.paths = root, np.array(paths, object)
        self.labels = None if labels is None else np.asarray(labels)
        self.label_mode, self.class_names, self.by_folder = label_mode, names, by_folder

    def datasets(
        self,
        read: Callable[[str], Any],
        spec: TensorSpec,
        batch_size: int | None,
        shuffle: bool,
        seed: int | None,
        validation_split: float | None,
        subset: str | None,
        verbose: bool,
    ) -> Dataset | list[Dataset]:
        """A dataset, or for `subset="both"` a list of two. The seed alone picks the files for validation.

        `read` gives a sample of this `spec`, on any thread. Lengths that vary are padded to a batch's longest.
        """
        labels = None if self.labels is None else _encoded(self.labels, self.label_mode, self.class_names)

        def dataset_of(split: Split, part: str) -> Dataset:
            chosen = split.indices(part) if shuffle else np.sort(split.indices(part))
            paths = self.paths[chosen]
            dataset = _samples(read, spec, paths, None if labels is None else labels[chosen])
            if shuffle and part == "training":
                dataset = dataset.shuffle(len(paths), seed)
            if batch_size is not None:
                dataset = dataset.padded_batch(batch_size) if None in (spec.shape or ()) else dataset.batch(batch_size)
            dataset.class_names, dataset.file_paths = self.class_names or None, paths.tolist()
            return dataset

        count = len(self.paths)
        if verbose:
            classes = f" in {len(self.class_names)} classes" if self.class_names else ""
            ranks.say(f"Found {count} files{classes}.")
        if not validation_split and subset is None:
            return dataset_of(Split(count, 0, seed), "training")
        part = checks.one_of(_SPLIT, "subset", subset or "", ("training", "validation", "both"))
        split = self._split(validation_split, part, shuffle, seed)
        if part == "both":
            return [dataset_of(split, "training"), dataset_of(split, "validation")]
        require_apart(str(self.root.resolve()), split, part)
        return dataset_of(split, part)

    def _split(self, validation_split: float | None, part: str, shuffle: bool, seed: int | None) -> Split:
        count = len(self.paths)
        split = Split(count, int(count * checks.number(_SPLIT, "validation_split", validation_split, "(0, 1)")), seed)
        if shuffle and seed is None:
            raise ValueError("Pass a `seed` with `validation_split`, so that the two subsets do not overlap.")
        if not split.held_out and part != "training":
            raise ValueError(f"{validation_split=} leaves none of the {count} files for validation. Raise it.")
        if self.labels is not None and (lost := split.lost_classes(self.labels, self.by_folder)):
            names = [self.class_names[label] for label in lost] if self.by_folder else lost
            raise ValueError(
                f"Without a `seed`, `validation_split` takes the last files, and they hold all samples of the classes "
                f"{names[:10]}, which training would never see. Pass a `seed`, whatever `shuffle` is."
            )
        return split


def _samples(read: Callable[[str], Any], spec: TensorSpec, paths: NDArray[Any], labels: NDArray[Any] | None) -> Dataset:
    def sample(index: int) -> Any:
        return read(paths[index])

    def labelled(inputs: Any, indices: Any) -> Any:
        return inputs if labels is None else (inputs, rows_at(labels, indices))

    def names() -> Any:
        return paths[sampled_rows(len(paths))]

    specs = spec if labels is None else (spec, spec_of(rows_at(labels, 0)))
    count, workers, shape = len(paths), workers_for_all_cores(), cast(Ints, spec.shape)
    if spec.dtype != "string" and None not in shape:
        return indexed(Samples(sample, Spec(shape, spec.dtype), count, labelled, workers), count, lambda: specs, names)

    def pendings(_: Pass) -> Iterator[Pending]:
        return (Call(lambda i: labelled(sample(i), i), Ready(index), workers=workers) for index in range(count))

    return Dataset(Stage(pendings, count, lambda: specs, origins=(names,)))


def _encoded(labels: NDArray[Any], label_mode: str | None, class_names: list[str]) -> NDArray[Any]:
    if label_mode == "categorical":
        return np.asarray(to_categorical(labels, len(class_names)), "float32")
    if label_mode == "int":
        return exactly("A dataset", labels, "int32") if labels.dtype.kind in "iu" else labels
    if len(class_names) != 2:
        raise ValueError(f"label_mode='binary' needs two classes, but there are {len(class_names)}: {class_names}.")
    if not np.isin(labels, (0, 1)).all():
        raise ValueError(f"label_mode='binary' needs the labels 0 and 1, but got {class_names}.")
    return labels.astype("float32")[:, None]

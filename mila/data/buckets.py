"""`BucketDataset`: batches of sequences of about one length, in few shapes."""

from collections.abc import Callable, Sized
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, tree
from mila.backend.core import ceil_div, round_up
from mila.data.packing import (
    Arrays,
    MaskedWeights,
    map_masked,
    pack_x_y_sample_weight,
    present,
    unpack_x_y_sample_weight,
)
from mila.data.pipeline.loading import loaded
from mila.data.pipeline.pending import Call
from mila.data.py_dataset import PyDataset
from mila.data.ragged import NESTING, Ragged, require_at_most
from mila.data.source import Reading, Source
from mila.data.streams import Conversion, own_rows

_FINEST = 8


def bucket_by_length(
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    batch_size: int = 32,
    *,
    max_length: int | None = None,
    value: float = 0,
    shuffle: bool = True,
    seed: int = 0,
) -> "BucketDataset":
    """Batches of sequences of about one length, with `x` padded at the end by `value`, to four lengths an octave.

    Each argument is a list with an entry for each sample, or a tuple or dict of such. Padded targets do not count.
    No batch exceeds `max_length`, by default the longest sequence. `predict` answers in the order of `x`.
    With `shuffle`, each pass of `fit` makes and orders the batches anew. Elsewhere `seed` does.
    """
    who = "bucket_by_length"
    return BucketDataset(
        (_columns(x, "x", value), _columns(y, "y"), _columns(sample_weight, "sample_weight")),
        checks.integer(who, "batch_size", batch_size),
        None if max_length is None else checks.integer(who, "max_length", max_length),
        checks.integer(who, "seed", seed, least=0) if shuffle else None,
    )


def _columns(nested: Any, name: str, fill: float = 0) -> Any:
    """A `Ragged` for each list whose entries differ in length, and an array for any other."""

    def column(values: Any) -> Ragged | NDArray[Any] | None:
        if values is None:
            return None
        if not isinstance(values, Sized):
            raise ValueError(f"`{name}` needs an entry for each sample, but holds {values!r:.60}. {NESTING}")
        rows: Any = values if isinstance(values, list) else np.asarray(values)
        is_listed = isinstance(rows, list) or rows.dtype == object
        sizes = {_size(row) for row in rows} if is_listed else set()
        if sizes - {None}:
            sequences = Ragged(rows, name, fill)
            return sequences if len(sizes) > 1 else np.stack(sequences.sequences)
        return np.asarray(rows)

    return tree.map_structure(column, nested, is_leaf=lambda node: isinstance(node, list))


def _size(row: Any) -> int | None:
    return len(row) if isinstance(row, Sized) and getattr(row, "shape", None) != () else None


def _bucket(length: int) -> int:
    """The next of 8, 16, ..., 64, 80, 96, 112, 128, 160, ..."""
    return round_up(max(length, 1), max(_FINEST, (1 << (length - 1).bit_length()) // 8))


class BucketDataset(PyDataset):
    """Samples that are sorted by bucket, and then cut into batches. Without a `seed`, nothing is shuffled.

    What is left of a bucket thus joins the next, and only one batch is short. So remainders add one shape in all.
    """

    def __init__(self, columns: tuple[Any, ...], batch_size: int, max_length: int | None, seed: int | None) -> None:
        super().__init__()
        self._columns, self.batch_size, self.seed = columns, batch_size, seed
        counts = sorted({len(column) for column in present(columns)})
        if len(counts) != 1 or not counts[0]:
            raise ValueError(f"All arrays need an entry for each sample, but have {counts[:8]}. {NESTING}")
        ragged = [column.lengths for column in present(columns) if isinstance(column, Ragged)]
        lengths = np.max(ragged or [np.zeros(counts[0], "int64")], axis=0)
        limit = max_length or lengths.max()
        require_at_most(limit, lengths, "max_length")
        self._buckets = np.minimum([_bucket(length) for length in lengths.tolist()], limit)
        _require_fitting_weights(*columns[1:])

    def __len__(self) -> int:
        return ceil_div(len(self._buckets), self.batch_size)

    def __getitem__(self, index: int) -> Arrays:
        batch: Arrays = map_masked(lambda weights, _: weights, self.batch(self.samples[index], Conversion()))
        return batch

    @cached_property
    def samples(self) -> list[NDArray[Any]]:
        """For each batch, the numbers of its samples."""
        return self.plan(self.seed)

    def plan(self, seed: int | None) -> list[NDArray[Any]]:
        """`samples`, for the pass that has this seed."""
        order: Callable[[int], NDArray[Any]] = np.arange if seed is None else np.random.default_rng(seed).permutation
        by_bucket = np.lexsort((order(len(self._buckets)), self._buckets))
        return [by_bucket[start : start + self.batch_size] for start in order(len(self)) * self.batch_size]

    def batch(self, samples: NDArray[Any], convert: Conversion) -> Any:
        """These samples as a step takes them."""
        length = self._buckets[samples].max()

        def take(column: Any) -> Any:
            if isinstance(column, Ragged):
                return column.padded(samples, length)
            return None if column is None else column[samples]

        def masked(target: Any, weights: Any) -> Any:
            if not isinstance(target, Ragged):
                return weights
            mask = np.arange(length) < target.lengths[samples, None]
            weights = np.ones(len(samples), "float32") if weights is None else weights
            return MaskedWeights((mask.T * weights.T).T, mask)

        batch, targets = convert(tree.map_structure(take, self._columns)), self._columns[1]
        if not _has_ragged(targets):
            return batch
        x, y, weights = unpack_x_y_sample_weight(batch)
        return pack_x_y_sample_weight(x, y, tree.map_structure(masked, targets, _for_each(targets, weights)))


def _has_ragged(columns: Any) -> bool:
    return any(isinstance(column, Ragged) for column in tree.flatten(columns))


def _for_each(targets: Any, weights: Any) -> Any:
    return weights if tree.is_nested(weights) else tree.map_structure(lambda _: weights, targets)


def _require_fitting_weights(targets: Any, weights: Any) -> None:
    def check(target: Any, own: Any) -> None:
        if isinstance(own, Ragged) and isinstance(target, Ragged) and np.any(unlike := own.lengths != target.lengths):
            raise ValueError(f"Sample {unlike.argmax()} needs one weight, or one for each step of its target.")

    if _has_ragged(targets):
        tree.map_structure(check, targets, _for_each(targets, weights))


class BucketSource(Source):
    """The loader's seed and count of batches settle every batch, so a checkpoint holds the dataset's position."""

    def __init__(self, dataset: BucketDataset, shuffle: bool, convert: Conversion) -> None:
        self._dataset, self._load = dataset, partial(dataset.batch, convert=convert)
        self.needs_seed = shuffle and dataset.seed is not None

    @property
    def length(self) -> int:
        return len(self._dataset)

    def sample(self) -> Any:
        return self._load(self._dataset.samples[0])

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        plan = self._dataset.plan(seed + (self._dataset.seed or 0)) if self.needs_seed else self._dataset.samples
        batches = (Call(partial(self._load, samples), workers=1) for samples in plan[start:stop])
        return loaded(own_rows(batches, self.seat))

    def in_given_order(self, outputs: NDArray[Any]) -> NDArray[Any]:
        order = np.concatenate(self._dataset.samples)
        if outputs.shape[:1] != order.shape:
            raise ValueError(
                f"`predict` needs a row for each of the {len(order)} bucketed samples to put them back in order, but "
                f"got shape {outputs.shape}. Leave `steps` out, or call `predict_on_batch` on each batch."
            )
        return outputs[np.argsort(order)]

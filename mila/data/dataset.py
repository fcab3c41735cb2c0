"""`Dataset`: the methods of `tf.data.Dataset`. They check their arguments, and add a stage."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mila import checks, tree
from mila.backend.core import ceil_div
from mila.data import files
from mila.data.checksums import sampled_rows
from mila.data.pipeline import counts, specs, stages
from mila.data.pipeline.caching import Cache
from mila.data.pipeline.chance import FIRST, Chance, Pass, begin_pass, pair_files
from mila.data.pipeline.counts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from mila.data.pipeline.elements import as_element, copied, count_rows, rows_at
from mila.data.pipeline.functions import Function
from mila.data.pipeline.pending import Batch, Call, Indexed, Pending, Ready, Row, stacked
from mila.data.pipeline.pool import workers_for_all_cores
from mila.data.pipeline.specs import DatasetSpec, TensorSpec, spec_of
from mila.data.pipeline.stacking import PaddedStack
from mila.data.pipeline.stage import USUAL_AHEAD, Stage
from mila.graph import host_array

AUTOTUNE = -1
"""For `num_parallel_calls`, a thread for each core. For `prefetch`, two elements."""
_CYCLE = 8
"""It does not follow the number of cores, since it decides the order."""
_MOST_AHEAD = 1024

PathLike = str | os.PathLike[str]


class Dataset:
    """Elements that are made anew on each pass: NumPy arrays and strings, in tuples and dicts.

    Each method gives a new dataset, and `fit` takes one of batches.
    The order never depends on the workers, whatever `deterministic` is.
    """

    class_names: list[str] | None
    file_paths: list[str]
    """These two are set by the folder helpers."""

    def __init__(self, stage: Stage, joined: list[Stage] | None = None) -> None:
        self.stage = stage
        self._joined = joined or [stage]
        """The stages that `concatenate` made it of."""

    def _then(self, read: Callable[..., Iterator[Pending]], *settings: Any, **changes: Any) -> Dataset:
        return Dataset(self.stage.then(read, *settings, **changes))

    # Sources

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The rows of an array, or of arrays in tuples and dicts. They are not copied beforehand."""
        arrays = as_element(tensors, stacks_lists=True)
        take, count = partial(rows_at, arrays), count_rows("from_tensor_slices", arrays)
        return indexed(Indexed(take), count, lambda: specs.of_rows(spec_of(arrays)), lambda: take(sampled_rows(count)))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """One element."""
        return listed([as_element(tensors, stacks_lists=True)])

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields, on each pass. An optional signature of `TensorSpec`s casts and checks."""
        function = Function("from_generator", generator)
        signature = specs.signature(output_signature, output_types, output_shapes)

        def spec() -> Any:
            return specs.common(list(map(spec_of, stage.samples()))) if signature is None else signature

        read = partial(stages.generated, function, () if args is None else args, signature)
        stage = Stage(read, UNKNOWN_CARDINALITY, spec, is_spec_sampled=signature is None).calling(function)
        return Dataset(stage)

    @staticmethod
    def range(*args: int, output_type: Any = "int64", name: str | None = None) -> Dataset:
        """The numbers of Python's `range`."""
        numbers, spec = builtins.range(*args), TensorSpec((), output_type)
        host_array([*numbers[:1], *numbers[-1:]], spec.dtype)  # It raises if they do not fit.
        values = Indexed(lambda i: np.asarray(numbers.start + numbers.step * i).astype(spec.dtype)[()])
        return indexed(values, len(numbers), lambda: spec, lambda: repr(numbers))

    @staticmethod
    def list_files(
        file_pattern: PathLike | Sequence[PathLike],
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """The paths that match a glob, or several, without hidden files. By default they are shuffled on each pass."""
        paths = files.matching([file_pattern] if isinstance(file_pattern, str | os.PathLike) else file_pattern)
        if not paths:
            raise FileNotFoundError(f"No file matches {file_pattern!r:.200}.")
        dataset = Dataset.from_tensor_slices(paths)
        if shuffle is not None and not shuffle:
            return dataset
        dataset = dataset.shuffle(len(paths), seed)
        dataset.stage.chances[-1].files = paths if seed is None else None
        return dataset

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """An element of each dataset, nested as those are, until one ends."""
        if datasets is None:
            datasets = args[0] if len(args) == 1 else args
        nested = tuple(datasets) if isinstance(datasets, list) else datasets
        parents = [_stage_of("zip", dataset) for dataset in tree.flatten(nested) or [None]]
        count = counts.zipped([parent.count for parent in parents])

        def spec() -> Any:
            return tree.pack_sequence_as(nested, (parent.spec() for parent in parents))

        stage = Stage.of_several(parents, partial(stages.zipped, nested), count, spec)
        pair_files(stage.chances)
        return Dataset(stage)

    # Functions

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Applies a function to each element. It gets the parts of a tuple as separate arguments."""
        parent, function = self.stage, Function("map", map_func)

        def spec() -> Any:
            pairs = zip(stage.samples(), parent.samples(), strict=False)
            return specs.common([specs.following(output, given, self.element_spec) for output, given in pairs])

        workers = _workers("map", num_parallel_calls)
        stage = parent.then(stages.mapped, function, workers, spec=spec, is_spec_sampled=True)
        return Dataset(stage.calling(function))

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements for which a function holds."""
        function = Function("filter", predicate)
        return Dataset(self.stage.then(stages.filtered, function, count=UNKNOWN_CARDINALITY).calling(function))

    def flat_map(self, map_func: Callable[..., Dataset], name: str | None = None) -> Dataset:
        """The elements of the datasets that a function gives, one dataset after the other."""
        return self.interleave(map_func, cycle_length=1)

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Like `flat_map`, but `cycle_length` datasets, by default 8, take turns to give `block_length` elements."""
        parent, function = self.stage, Function("interleave", map_func)
        is_default = cycle_length in (None, AUTOTUNE)
        cycle = _CYCLE if is_default else checks.integer("interleave", "cycle_length", cycle_length)
        block = 1 if block_length is None else checks.integer("interleave", "block_length", block_length)

        def spec() -> Any:
            with closing(stages.inner_stages(parent, function, FIRST)) as inner:
                return specs.common([stage.spec() for stage in islice(inner, _CYCLE)] or [None])

        is_parallel = _workers("interleave", num_parallel_calls) > 0
        known = {"count": UNKNOWN_CARDINALITY, "spec": spec, "is_spec_sampled": True, "batch_size": None}
        stage = parent.then(stages.interleaved, function, cycle, block, is_parallel, **known)
        return Dataset(stage.calling(function, *function.held_chances))

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, for a chain of calls."""
        return transformation_func(self)

    # Grouping

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks runs of elements. The last batch may be smaller."""
        return self._batched(batch_size, bool(drop_remainder), stacked, self.stage.spec)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """`batch`, with each axis padded at its end to its length in `padded_shapes`, or to the batch's longest."""
        gather = partial(PaddedStack, padded_shapes, padding_values)

        def padded(run: list[Pending]) -> Pending:
            """It is not divisible, since no rank could tell the longest row from its own."""
            return Call(lambda whole: whole, Batch(run, gather))

        def spec() -> Any:
            return self.element_spec if padded_shapes is None else specs.padded(self.element_spec, padded_shapes)

        return self._batched(batch_size, bool(drop_remainder), padded, spec)

    def _batched(
        self, batch_size: int, drops: bool, join: Callable[[list[Pending]], Pending], row_spec: Callable[[], Any]
    ) -> Dataset:
        size = checks.integer("batch", "batch_size", batch_size)
        count = counts.changed(self.stage.count, lambda n: n // size if drops else ceil_div(n, size))

        def spec() -> Any:
            return specs.reshaped(row_spec(), lambda shape: (size if drops else None, *shape))

        return self._then(stages.batched, size, drops, join, count=count, spec=spec, batch_size=size, is_whole=drops)

    def unbatch(self, name: str | None = None) -> Dataset:
        """The rows of each element."""
        count = counts.unbatched(self.stage.count, self.stage.rows)
        return self._then(stages.unbatched, count=count, spec=lambda: specs.of_rows(self.element_spec), batch_size=None)

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Windows of `size` elements, `stride` apart, that start every `shift`. Each part of a window is a dataset."""
        size, stride = checks.integer("window", "size", size), checks.integer("window", "stride", stride)
        step = size if shift is None else checks.integer("window", "shift", shift)
        spare = (size - 1) * stride if drop_remainder else 0
        count = counts.changed(self.stage.count, lambda n: ceil_div(max(n - spare, 0), step))

        def spec() -> Any:
            return tree.map_structure(DatasetSpec, self.element_spec)

        return self._then(stages.windowed, size, step, stride, drop_remainder, listed, count=count, spec=spec)

    # Order

    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Draws each element at random from the next `buffer_size`. Those that are not yet loaded take no memory."""
        is_whole = buffer_size == UNKNOWN_CARDINALITY and self.stage.count != INFINITE_CARDINALITY
        size = None if is_whole else checks.integer("shuffle", "buffer_size", buffer_size)
        chance, reshuffles = Chance(seed), reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._then(stages.shuffled, size, chance, reshuffles, chances=(*self.stage.chances, chance))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """So many passes, by default without end."""
        times = -1 if count is None else checks.integer("repeat", "count", count, least=-1)
        return self._then(stages.repeated, times, count=counts.repeated(self.stage.count, times))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements, or with -1 all."""
        most = max(int(count), -1)
        return self._then(stages.sliced, 0, None if most < 0 else most, 1, count=counts.taken(self.stage.count, most))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements. It and `take` then keep one order, so that they share no sample."""
        if (first := int(count)) < 0:
            return self.take(0)
        self._keep_order()
        return self._part(first, 1)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element, from `index` on. The shards keep one order, so that they share no sample."""
        step = checks.integer("shard", "num_shards", num_shards)
        first = checks.integer("shard", "index", index, least=0, most=step - 1)
        if step > 1:
            self._keep_order()
        return self._part(first, step)

    def _part(self, first: int, step: int) -> Dataset:
        count = counts.changed(self.stage.count, lambda n: ceil_div(max(n - first, 0), step))
        return self._then(stages.sliced, first, None, step, count=count, origins=(*self.stage.origins, lambda: first))

    def _keep_order(self) -> None:
        for chance in self.stage.chances:
            chance.is_split = True

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """Its elements, and then those of another."""
        other = _stage_of("concatenate", dataset)
        if not (self.stage.is_spec_sampled or other.is_spec_sampled):
            specs.common([self._joined[-1].spec(), dataset._joined[0].spec()])  # It raises if they nest otherwise.
        parents = self._joined + dataset._joined  # A long chain of calls makes no deep chain of generators.
        count = counts.joined([self.stage.count, other.count])
        stage = Stage.of_several(parents, stages.joined, count, lambda: specs.common([x.spec() for x in parents]))
        return Dataset(stage, parents)

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """Pairs of a number and an element."""
        return self._then(stages.numbered, start, spec=lambda: (TensorSpec((), "int64"), self.element_spec))

    # Speed

    def cache(self, filename: PathLike = "", name: str | None = None) -> Dataset:
        """Keeps the elements of the first pass: in memory, or for this run on the disk that has `filename`."""
        if self.stage.count == INFINITE_CARDINALITY:
            raise ValueError("`cache` would keep an endless dataset. Call it before `repeat`.")
        path = Path(filename).expanduser()
        folder = path if path.is_dir() else path.parent
        return self._then(Cache(folder if filename else None).read)

    def prefetch(self, buffer_size: int | None = AUTOTUNE, name: str | None = None) -> Dataset:
        """Has another thread make up to so many elements while the reader is busy."""
        is_tuned = buffer_size in (None, AUTOTUNE)
        ahead = USUAL_AHEAD if is_tuned else checks.integer("prefetch", "buffer_size", buffer_size, least=0)
        return Dataset(replace(self.stage, ahead=min(ahead, _MOST_AHEAD)))

    # Reading

    def __iter__(self) -> Iterator[Any]:
        return self.stage.elements(Pass((begin_pass(self.stage.chances),)))

    def as_numpy_iterator(self) -> Iterator[Any]:
        """The same as `iter(dataset)`."""
        return iter(self)

    def cardinality(self) -> np.int64:
        """The number of elements, or `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return np.int64(self.stage.count)

    def __len__(self) -> int:
        if self.stage.count == INFINITE_CARDINALITY:
            raise TypeError("This dataset is endless.")
        if self.stage.count == UNKNOWN_CARDINALITY:
            raise TypeError("This dataset's length is unknown until it is read.")
        return self.stage.count

    def __bool__(self) -> bool:
        return True

    @cached_property
    def element_spec(self) -> Any:
        """A `TensorSpec` for each part of an element. After a function, it is what the first few elements show."""
        return self.stage.spec()

    def __repr__(self) -> str:
        known = "" if self.stage.is_spec_sampled else f" element_spec={self.element_spec}"
        return f"<Dataset cardinality={self.stage.count}{known}>"


def indexed(source: Indexed, count: int, spec: Callable[[], Any], origin: Callable[[], Any] = tuple) -> Dataset:
    """Elements that are found by their numbers. `origin` gives a sample of the data, for ranks to compare."""
    return Dataset(Stage(lambda _: (Row(source, index) for index in range(count)), count, spec, origins=(origin,)))


def listed(elements: Sequence[Any]) -> Dataset:
    """Elements that are at hand."""

    def spec() -> Any:
        return specs.common(list(map(spec_of, elements)))

    return Dataset(Stage(lambda _: (Call(copied, Ready(element)) for element in elements), len(elements), spec))


def _stage_of(who: str, dataset: object) -> Stage:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"`{who}` takes datasets, but got {dataset!r:.80}. Wrap arrays in `Dataset.from_tensor_slices`."
        )
    return dataset.stage


def _workers(who: str, num_parallel_calls: int | None) -> int:
    if num_parallel_calls == AUTOTUNE:
        return workers_for_all_cores()
    return 0 if num_parallel_calls is None else checks.integer(who, "num_parallel_calls", num_parallel_calls)

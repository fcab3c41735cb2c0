"""A generator for each kind of stage. Most rearrange what is pending; those that need values load as they go."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from mila import tree
from mila.data.pipeline.chance import FIRST, Chance, Pass
from mila.data.pipeline.elements import as_element, copied, rows_in
from mila.data.pipeline.functions import Function
from mila.data.pipeline.loading import Stream, beside
from mila.data.pipeline.pending import Call, Generated, Pending, Ready
from mila.data.pipeline.pool import end_if_unwanted
from mila.data.pipeline.specs import conformed
from mila.data.pipeline.stage import USUAL_AHEAD, Stage

Pendings: TypeAlias = Stream[Pending]
_END: Any = object()


def generated(function: Function, arguments: Sequence[Any], signature: Any, pass_: Pass) -> Pendings:
    """Elements are copied, since a generator may fill the same arrays again."""
    with function.serving(pass_.key):
        values = iter(function.function(*arguments))
    for place in itertools.count():
        end_if_unwanted()
        with function.serving((*pass_.key, place)):
            if (value := next(values, _END)) is _END:
                return
        yield Generated(copied(as_element(value)) if signature is None else conformed(value, signature))


def mapped(parent: Stage, function: Function, workers: int, pass_: Pass) -> Pendings:
    admission = threading.Semaphore(workers) if workers else nullcontext()

    def apply(place: int, element: Any) -> Any:
        with admission:
            result = function((*pass_.key, place), element)
        is_several = isinstance(result, list) and any(hasattr(item, "dtype") for item in result)
        return as_element(tuple(result) if is_several else result)

    if function.is_stateful:
        for place, element in enumerate(parent.elements(pass_)):
            yield Ready(apply(place, element))
    else:
        for place, pending in enumerate(parent.read(pass_)):
            yield Call(partial(apply, place), pending, workers=workers, is_ordered=not workers)


def filtered(parent: Stage, predicate: Function, pass_: Pass) -> Pendings:
    for place, element in enumerate(parent.elements(pass_)):
        verdict = np.asarray(predicate((*predicate.chance.key_of_order(pass_), place), element))
        if verdict.size != 1 or verdict.dtype != bool:
            raise ValueError(
                f"`filter` needs one boolean for each element, but got {verdict.dtype}{list(verdict.shape)}."
            )
        if verdict:
            yield Ready(element)


def inner_stages(parent: Stage, function: Function, pass_: Pass) -> Stream[Stage]:
    for place, element in enumerate(parent.elements(pass_)):
        dataset = function((*function.chance.key_of_order(pass_), place), element)
        if not isinstance(stage := getattr(dataset, "stage", None), Stage):
            raise TypeError(
                f"The function of `flat_map` or `interleave` must return a `Dataset`, but gave {dataset!r:.80}. "
                "Wrap arrays in `Dataset.from_tensor_slices`."
            )
        yield stage


def interleaved(parent: Stage, function: Function, cycle: int, block: int, is_parallel: bool, pass_: Pass) -> Pendings:
    """A dataset that has ended gives up its turn, and the next one takes its place in the following round."""

    def opened(number: int, stage: Stage) -> Pendings:
        own = pass_.inner(number)._replace(is_split=pass_.is_split or function.chance.is_split)
        pendings = (pending for pending in stage.read(own))
        return beside(pendings, block * USUAL_AHEAD) if is_parallel and not stage.is_stateful else pendings

    inner = inner_stages(parent, function, pass_)
    waiting = itertools.starmap(opened, enumerate(inner))
    places: deque[Pendings | None] = deque([None] * cycle)
    try:
        while places:
            if (stream := places[0] or next(waiting, None)) is None:
                places.popleft()
                continue
            places[0], count = stream, 0
            for pending in itertools.islice(stream, block):
                count += 1
                yield pending
            places[0] = stream if count == block else None
            places.rotate(-1)
    finally:
        for left_open in (inner, *filter(None, places)):
            left_open.close()


def batched(parent: Stage, size: int, drops: bool, join: Callable[[list[Pending]], Pending], pass_: Pass) -> Pendings:
    pendings = parent.read(pass_)
    while run := list(itertools.islice(pendings, size)):
        if drops and len(run) < size:
            return
        yield join(run)


def unbatched(parent: Stage, pass_: Pass) -> Pendings:
    for batch in parent.elements(pass_):
        yield from map(Ready, rows_in(batch))


def windowed(
    parent: Stage, size: int, shift: int, stride: int, drops: bool, dataset_of: Callable[[Any], Any], pass_: Pass
) -> Pendings:
    span = (size - 1) * stride + 1
    waiting: list[Any] = []
    with closing(parent.elements(pass_)) as elements:
        while True:
            waiting += itertools.islice(elements, max(span, shift) - len(waiting))
            if not waiting or (drops and len(waiting) < span):
                return
            columns = zip(*map(tree.flatten, waiting[:span:stride]), strict=True)
            yield Ready(tree.pack_sequence_as(waiting[0], map(dataset_of, columns)))
            del waiting[:shift]


def shuffled(parent: Stage, size: int | None, chance: Chance, reshuffles: bool, pass_: Pass) -> Pendings:
    rng = chance.generator(pass_ if reshuffles else FIRST)
    waiting: list[Pending] = []
    picks = (pick for _ in itertools.count() for pick in rng.integers(size or 1, size=1024).tolist())
    for pending in parent.read(pass_):
        waiting.append(pending)
        if len(waiting) == size:
            pick = next(picks)
            waiting[pick], waiting[-1] = waiting[-1], waiting[pick]
            yield waiting.pop()
    rng.shuffle(waiting)
    while waiting:
        yield waiting.pop()


def repeated(parent: Stage, times: int, pass_: Pass) -> Pendings:
    for number in itertools.count() if times < 0 else range(times):
        is_empty = True
        for pending in parent.read(pass_.inner(number)):
            is_empty = False
            yield pending
        if is_empty:
            return


def sliced(parent: Stage, start: int, stop: int | None, step: int, pass_: Pass) -> Pendings:
    yield from itertools.islice(parent.read(pass_.of_part()), start, stop, step)


def numbered(parent: Stage, start: int, pass_: Pass) -> Pendings:
    for number, pending in enumerate(parent.read(pass_), start):
        yield Call(lambda *pair: pair, Ready(np.int64(number)), pending)


def zipped(structure: Any, parents: Sequence[Stage], pass_: Pass) -> Pendings:
    for parts in zip(*_each_read(parents, pass_), strict=False):
        yield Call(lambda *elements: tree.pack_sequence_as(structure, elements), *parts)


def joined(parents: Sequence[Stage], pass_: Pass) -> Pendings:
    for pendings in _each_read(parents, pass_):
        yield from pendings


def _each_read(parents: Sequence[Stage], pass_: Pass) -> Iterator[Iterator[Pending]]:
    """All get the same pass, so what comes from one shuffle stays aligned. Only a stage that is given twice differs."""
    met: Counter[int] = Counter()
    for parent in parents:
        earlier = met[id(parent)]
        yield parent.read(pass_.inner(earlier) if earlier else pass_)
        met[id(parent)] += 1

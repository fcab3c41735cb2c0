"""From the frames' scores to labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.backend.core import Spec
from mila.graph import Tensor, TensorLike, primitives, public
from mila.graph.host_ops import host_op
from mila.ops import reductions
from mila.ops.ctc import frames
from mila.ops.indexing import take_along_axis
from mila.ops.joining import pad
from mila.ops.logic import where
from mila.ops.operands import widened
from mila.ops.sorting import argsort

_NONE = -1
"""Fills a row of labels up, and is the last label of the empty prefix."""
_Prefix = tuple[int, int]
"""The number of the shorter prefix that it extends, and its last label."""


def _greedy(scores: Tensor, are_frames: Tensor, blank: int, merges: bool) -> tuple[Tensor, Tensor]:
    path = reductions.argmax(scores, -1)
    kept = are_frames & (path != blank)
    if merges:
        kept &= path != pad(path, ((0, 0), (1, 0)), constant_values=blank)[:, :-1]
    labels = take_along_axis(where(kept, path, _NONE), argsort(~kept), 1)
    return labels[None], -reductions.sum(where(are_frames, reductions.max(scores, -1), 0), 1, keepdims=True)


def _best(scores: NDArray[Any], count: int) -> NDArray[Any]:
    """The places of the highest that are possible, in falling order. NaN counts as possible, so that it shows."""
    least = -np.partition(-scores, count - 1)[count - 1] if count < len(scores) else -np.inf
    places = np.flatnonzero(~(scores < least) & (scores != -np.inf))
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def _searched(logs: NDArray[Any], blank: int, width: int) -> list[tuple[list[int], float]]:
    """The likeliest labels for one row's log probabilities (frames, classes), with theirs.

    The beam has two log probabilities for each prefix: `closed` for the paths which spell it and end in a blank, and
    `running` for those which end in its last label.
    """
    numbers = {(_NONE, _NONE): 0}
    beam, closed, running = [(_NONE, _NONE)], np.zeros(1), np.full(1, -np.inf)
    for frame in logs:
        lasts, totals = np.array([last for _, last in beam], int), np.logaddexp(closed, running)
        longer = np.where(lasts[:, None] == np.arange(len(frame)), closed[:, None], totals[:, None]) + frame
        longer[:, blank] = -np.inf
        closed, running = totals + frame[blank], running + frame[lasts]
        places = {numbers[prefix]: place for place, prefix in enumerate(beam)}
        for place, (shorter, last) in enumerate(beam):
            if shorter in places:
                running[place] = np.logaddexp(running[place], longer[places[shorter], last])
                longer[places[shorter], last] = -np.inf
        closed, running = np.append(closed, np.full(longer.size, -np.inf)), np.append(running, longer)
        chosen = _best(np.logaddexp(closed, running), width)
        beam = [_candidate(place, beam, numbers, len(frame)) for place in chosen.tolist()]
        closed, running = closed[chosen], running[chosen]
        for prefix in beam:
            numbers.setdefault(prefix, len(numbers))
    prefixes = list(numbers)
    return list(zip((_spelled(prefix, prefixes) for prefix in beam), np.logaddexp(closed, running), strict=True))


def _candidate(place: int, beam: list[_Prefix], numbers: dict[_Prefix, int], classes: int) -> _Prefix:
    """The candidates are the beam's own prefixes, and then each of those with each class after it."""
    if place < len(beam):
        return beam[place]
    extended, label = divmod(place - len(beam), classes)
    return numbers[beam[extended]], label


def _spelled(prefix: _Prefix, prefixes: list[_Prefix]) -> list[int]:
    labels = []
    while prefix[0] != _NONE:
        labels.append(prefix[1])
        prefix = prefixes[prefix[0]]
    return labels[::-1]


def _beam_shapes(logs: Spec, are_frames: Spec, *, paths: int, **_: int) -> tuple[Spec, Spec]:
    return Spec((paths, *are_frames.shape), "int32"), Spec((logs.shape[0], paths), logs.dtype)


@host_op(_beam_shapes)
def _beam_search(
    logs: NDArray[Any], are_frames: NDArray[Any], *, blank: int, width: int, paths: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    labels, scores = np.full((paths, *are_frames.shape), _NONE), np.full((len(logs), paths), -np.inf)
    for row in range(len(logs)):
        for rank, (found, score) in enumerate(_searched(logs[row, are_frames[row]], blank, width)[:paths]):
            labels[rank, row, : len(found)], scores[row, rank] = found, score
    return labels, scores


@public
def ctc_decode(
    inputs: TensorLike,
    sequence_lengths: TensorLike,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    """From logits (batch, frames, classes) to labels (paths, batch, frames), padded with -1, and their scores.

    `"greedy"` takes each frame's best class, and its score is minus the sum of their logits. `"beam_search"` runs on
    the host, always merges repeats, and gives `top_paths` results with their log probabilities.
    """
    who = "`ctc_decode`"
    scores, blank = frames.scores_and_blank(who, inputs, mask_index)
    are_frames = frames.within(who, "sequence_lengths", sequence_lengths, *scores.shape[:2])
    if checks.one_of(who, "strategy", strategy, ("greedy", "beam_search")) == "greedy":
        return _greedy(widened(scores), are_frames, blank, merge_repeated)
    width = checks.integer(who, "beam_width", beam_width)
    paths = checks.integer(who, "top_paths", top_paths, most=width)
    logs = primitives.stop_gradient(frames.log_probabilities(scores, are_frames))
    labels, found = _beam_search(logs, are_frames, blank=blank, width=width, paths=paths)
    return labels, found

"""The probability of all paths that spell the labels, by one scan over the frames."""

from mila.graph import Tensor, TensorLike, faults, primitives, public
from mila.ops import reductions
from mila.ops.arithmetic import maximum
from mila.ops.control import scan
from mila.ops.creation import arange, full, full_like
from mila.ops.ctc import frames
from mila.ops.functions import exp, log
from mila.ops.joining import concatenate, stack
from mila.ops.logic import where
from mila.ops.operands import tensor
from mila.ops.shapes import broadcast_to, reshape, swapaxes, transpose

_NEVER = -1e30
"""The logarithm of 0. Unlike minus infinity, it leaves no NaN in differences and gradients."""


def _shifted(x: Tensor, places: int, filler: float) -> Tensor:
    return concatenate([full((x.shape[0], places), filler, x.dtype), x], 1)[:, : x.shape[1]]


def _require_spellable(who: str, labels: Tensor, are_labels: Tensor, are_frames: Tensor, blank: int) -> None:
    faults.require(~are_labels | (labels != blank), f"{who} got the blank, class {blank}, among a row's labels.")
    repeats = are_labels & (labels == _shifted(labels, 1, -1))
    missing = reductions.sum(are_labels, 1) + reductions.sum(repeats, 1) - reductions.sum(are_frames, 1)
    faults.require(
        missing <= 0,
        f"{who} needs a frame for each label, and one between equal neighbours, but a row lacks <value> of them. "
        "Use smaller strides, or leave such rows out.",
        missing,
    )


def negative_log_likelihood(
    who: str, labels: Tensor, are_labels: Tensor, logits: Tensor, are_frames: Tensor, blank: int
) -> Tensor:
    """The booleans mark the labels that count, which come first in their row, and the frames that do."""
    rows, length, classes = logits.shape
    labels = primitives.as_ids(where(are_labels, labels, blank))
    faults.require((labels >= 0) & (labels < classes), f"{who} has {classes} classes, but got label <value>.", labels)
    _require_spellable(who, labels, are_labels, are_frames, blank)

    # A path goes through these states in order: a blank, the first label, a blank, and so on, with a blank last.
    pairs = reshape(stack([labels, full_like(labels, blank)], -1), (rows, 2 * labels.shape[1]))
    states = concatenate([full((rows, 1), blank, "int32"), pairs], 1)
    places, last = arange(states.shape[1]), 2 * reductions.sum(are_labels, 1, keepdims=True)
    may_skip = states != _shifted(states, 2, blank)
    by_class = reshape(swapaxes(frames.log_probabilities(logits, are_frames), 1, 2), (rows * classes, length))
    emissions = maximum(primitives.pick(by_class, arange(rows)[:, None] * classes + states, 0), _NEVER)
    emissions = where((places <= last)[..., None], emissions, _NEVER)

    def advance(reached: Tensor, frame: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Each turn gives away its largest logarithm, so the carry keeps its precision however long the sequence."""
        emitted, counts = frame
        ways = reached, _shifted(reached, 1, _NEVER), where(may_skip, _shifted(reached, 2, _NEVER), _NEVER)
        best = primitives.stop_gradient(maximum(maximum(ways[0], ways[1]), ways[2]))
        stayed, stepped, skipped = (exp(way - best) for way in ways)
        reached = where(counts, best + log(stayed + stepped + skipped) + emitted, reached)
        peak = reductions.max(primitives.stop_gradient(reached), 1, keepdims=True)
        return reached - peak, peak

    start = broadcast_to(tensor(where(places == 0, 0, _NEVER), emissions.dtype), states.shape)
    reached, peaks = scan(advance, start, (transpose(emissions, (2, 0, 1)), transpose(are_frames)[..., None]))
    ends = where((places == last) | (places == last - 1), reached, _NEVER)
    return -(reductions.logsumexp(ends, 1) + reductions.sum(peaks, (0, 2)))


@public
def ctc_loss(
    target: TensorLike, output: TensorLike, target_length: TensorLike, output_length: TensorLike, mask_index: int = 0
) -> Tensor:
    """Minus the log probability of each row's labels (batch, labels), given logits (batch, frames, classes).

    Class `mask_index` is the blank. A row with too few frames for its labels raises.
    """
    who = "`ctc_loss`"
    logits, blank = frames.scores_and_blank(who, output, mask_index)
    labels = tensor(target)
    rows, length, _ = logits.shape
    if labels.ndim != 2 or labels.shape[0] != rows:
        raise ValueError(f"{who} needs a row of labels for each row of logits {logits.shape}, but got {labels.shape}.")
    are_labels = frames.within(who, "target_length", target_length, rows, labels.shape[1])
    are_frames = frames.within(who, "output_length", output_length, rows, length)
    return negative_log_likelihood(who, labels, are_labels, logits, are_frames, blank)

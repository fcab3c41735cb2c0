"""Tells probabilities from logits: by the op that gave them where that is known, and otherwise by their values."""

from typing import NamedTuple

from mila.graph import faults, primitives
from mila.graph.scope import scope
from mila.graph.tensor import Tensor
from mila.ops import fused

_SLACK = 0.01
"""How far rounding, also to 16 bits, may take a probability beyond 0 and 1."""


class Activation(NamedTuple):
    name: str
    argument: Tensor
    axis: int = -1


def activation_of(x: Tensor) -> Activation | None:
    """The sigmoid or softmax whose values these are, perhaps cast, reshaped or sliced since."""
    while True:
        if x.log_odds is not None:
            return Activation("sigmoid", x.log_odds)
        if x.logits is not None:
            return Activation("softmax", x.logits)
        if x.node is not None and x.node.op is fused.softmax:
            return Activation("softmax", x.node.inputs[0], x.node.settings["axis"])
        if x.node is None or not x.node.op.moves or len(x.node.inputs) > 1:
            return None
        x = x.node.inputs[0]


def _before_reshapes(x: Tensor) -> Tensor:
    while x.node is not None and x.node.op is primitives.reshape:
        x = x.node.inputs[0]
    return x


def logits_of(p: Tensor) -> Tensor | None:
    """The argument of the softmax over the last axis that gave these probabilities, if one did."""
    logits = _before_reshapes(p).logits
    return None if logits is None or logits.shape[-1:] != p.shape[-1:] else primitives.as_shape(logits, p.shape)


def log_odds_of(p: Tensor) -> Tensor | None:
    """The argument of the sigmoid that gave these probabilities, if one did."""
    log_odds = _before_reshapes(p).log_odds
    return None if log_odds is None else primitives.as_shape(log_odds, p.shape)


def are_improbable(x: Tensor) -> Tensor:
    """Which values no probability has. NaN is not among them, since it has another cause."""
    return (x < -_SLACK) | (x > 1 + _SLACK)


def require_probabilities(x: Tensor, fix: str) -> None:
    if activation_of(x) is None:
        faults.require(
            ~are_improbable(x),
            f"{_culprit()} expects probabilities, but got a prediction of <value>, as from a last layer that gives "
            f"logits. End the model in a sigmoid or softmax, or {fix}.",
            x,
        )


def are_logits(x: Tensor, from_logits: bool, activation: str | None = None) -> bool:
    """Whether predictions are yet to go through that activation. `from_logits` says so, unless they have been through.

    Predictions that are neither logits nor probabilities raise.
    """
    found = activation_of(x)
    if found is None:
        if not from_logits:
            require_probabilities(x, "pass `from_logits=True`")
        return from_logits
    if (earlier := activation_of(found.argument)) is not None:
        raise ValueError(
            f"{_culprit()} got the {found.name} of a {earlier.name}, whose values are probabilities already. "
            "Drop one of the two activations."
        )
    if from_logits and activation not in (None, found.name):
        raise ValueError(
            f"{_culprit()} has `from_logits=True` and applies a {activation}, but the model ends in a {found.name}. "
            "Drop that activation, or drop `from_logits`."
        )
    return False


def _culprit() -> str:
    return scope.owner or "A loss or metric"

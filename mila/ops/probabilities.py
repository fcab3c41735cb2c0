"""Tells probabilities from logits: by the op that gave them where that is known, and otherwise by their values."""

from mila.graph import Tensor, faults, primitives
from mila.graph.scope import scope

_SLACK = 0.01
"""How far rounding, also to 16 bits, may take a probability beyond 0 and 1."""


def culprit() -> str:
    """The loss or metric that an error is about."""
    return scope.owner or "A loss or metric"


def logits_of(p: Tensor) -> Tensor | None:
    """The argument of the softmax over the last axis that gave these probabilities, if one did."""
    last = p.activation
    if last is None or last.name != "softmax" or not last.in_order:
        return None
    has_same_rows = last.axis in (-1, last.argument.ndim - 1) and last.argument.shape[-1:] == p.shape[-1:]
    return primitives.as_shape(last.argument, p.shape) if has_same_rows else None


def log_odds_of(p: Tensor) -> Tensor | None:
    """The argument of the sigmoid that gave these probabilities, if one did."""
    last = p.activation
    if last is None or last.name != "sigmoid" or not last.in_order:
        return None
    return primitives.as_shape(last.argument, p.shape)


def are_improbable(x: Tensor) -> Tensor:
    """Which values no probability has. NaN is not among them, since it has another cause."""
    return (x < -_SLACK) | (x > 1 + _SLACK)


def require_probabilities(x: Tensor, fix: str) -> None:
    if x.activation is None:
        faults.require(
            ~are_improbable(x),
            f"{culprit()} expects probabilities, but got a prediction of <value>, as from a last layer that gives "
            f"logits. End the model in a sigmoid or softmax, or {fix}.",
            x,
        )


def are_logits(x: Tensor, from_logits: bool, activation: str | None = None) -> bool:
    """Whether predictions are yet to go through that activation. `from_logits` says so, unless they have been through.

    Predictions that are neither logits nor probabilities raise.
    """
    found = x.activation
    if found is None:
        if not from_logits:
            require_probabilities(x, "pass `from_logits=True`")
        return from_logits
    if (earlier := found.argument.activation) is not None:
        raise ValueError(
            f"{culprit()} got the {found.name} of a {earlier.name}, whose values are probabilities already. "
            "Drop one of the two activations."
        )
    if from_logits and activation not in (None, found.name):
        raise ValueError(
            f"{culprit()} has `from_logits=True` and applies a {activation}, but the model ends in a {found.name}. "
            "Drop that activation, or drop `from_logits`."
        )
    return False

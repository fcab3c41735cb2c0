"""Warnings about losses and metrics that would give a misleading number. They look at shapes and at the traced graph,
never at values, so they cost a compiled step nothing.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from mila.graph import elementwise
from mila.graph.scope import scope, scoped
from mila.graph.tensor import Tensor
from mila.ops import fused

_SQUASHING = ("softmax", "sigmoid")
_AFFINE = ("linear", "matmul", "convolution", "convolution_transpose", "add")
_UNBOUNDED = ("relu", "gelu", "tanh", "layer_norm", "batch_norm", "lstm", "gru")
"""Their values do not stay within [0, 1]."""
_WRAPPERS = {"LossFunctionWrapper": "The loss", "MeanMetricWrapper": "The metric"}

_told: ContextVar[set[str] | None] = ContextVar("mistakes told", default=None)


@contextmanager
def blamed_on(owner: Any) -> Iterator[None]:
    """Inside the block, errors and warnings name this loss or metric, and it gives each warning only once."""
    token = _told.set(vars(owner).setdefault("_mistakes_told", set()))
    try:
        with scoped(owner=f"{_WRAPPERS.get(type(owner).__name__, type(owner).__name__)} '{owner.name}'"):
            yield
    finally:
        _told.reset(token)


def culprit() -> str:
    return scope.owner or "A loss or metric"


def warn(kind: str, message: str) -> None:
    told = _told.get()
    if told is not None:
        if kind in told:
            return
        told.add(kind)
    warnings.warn(f"{culprit()} {message}", stacklevel=3)


def _source(x: Tensor) -> Tensor:
    """The tensor that `x` is a cast, reshape or slice of."""
    while x.node is not None and x.node.op.moves and len(x.node.inputs) == 1:
        x = x.node.inputs[0]
    return x


def _is_weight(x: Tensor) -> bool:
    variable = _source(x).variable
    return variable is not None and variable.trainable


def _is_affine(x: Tensor) -> bool:
    """Whether `x` comes from applying weights, and then at most from scaling, pooling and dropout."""
    while (node := _source(x).node) is not None:
        name, (first, *others) = node.op.name, node.inputs
        if name in _AFFINE:
            return _is_weight(others[0])
        if name in ("reduce", "pool") or (name in ("multiply", "divide") and others[0].trace is None):
            x = first
        elif name == "where" and first.node and any(y.node and y.node.op.name == "uniform" for y in first.node.reads):
            x = others[0]
        else:
            break
    return False


def origin(y_pred: Tensor) -> Literal["probabilities", "scores"] | None:
    """What kind of numbers the predictions are, where their last op tells. Applying weights gives scores."""
    node = _source(y_pred).node
    if node is None:
        return None if fused.logits_behind(y_pred) is None else "probabilities"
    if node.op.name in _SQUASHING:
        return "probabilities"
    is_log_softmax = node.op is elementwise.subtract and getattr(node.inputs[1].node, "op", None) is elementwise.log
    return "scores" if is_log_softmax or node.op.name in _UNBOUNDED or _is_affine(y_pred) else None


def expect_probabilities(y_pred: Tensor, fix: str) -> None:
    if origin(y_pred) == "scores":
        warn(
            "scores",
            "expects probabilities, but the model gives other scores, such as logits: its last layer has no sigmoid or "
            f"softmax. Add that activation, or {fix}.",
        )


def check_from_logits(y_pred: Tensor, from_logits: bool) -> None:
    if not from_logits:
        expect_probabilities(y_pred, "pass `from_logits=True`")
        if (logits := fused.logits_behind(y_pred)) is not None and origin(logits) == "probabilities":
            warn("twice", "got the softmax of what are probabilities already. Drop one of the two activations.")
    elif origin(y_pred) == "probabilities":
        warn(
            "probabilities",
            "has `from_logits=True`, but the model gives probabilities, so they go through a sigmoid or softmax twice. "
            "Drop the last layer's activation, or drop `from_logits`.",
        )


def expect_classes(y_pred: Tensor, axis: int, binary: str) -> None:
    if y_pred.shape[axis] == 1:
        warn(
            "one class",
            f"chooses among classes, but predictions of shape {y_pred.shape} have only one, so the result is "
            f"constant. Use `{binary}` with one sigmoid unit, or give the model one output for each class.",
        )


def expect_no_lone_softmax(y_pred: Tensor) -> None:
    """`Dense` has said so itself."""
    node = _source(y_pred).node
    is_lone = node is not None and node.op.name == "softmax" and node.outputs[0].shape[node.settings["axis"]] == 1
    if node is not None and is_lone and not (node.owner or "").startswith("Dense "):
        warn("one class", "got the softmax of one unit, which is always 1. Use a sigmoid, or a unit for each class.")


def warn_of_broadcast(y_true: Tensor, y_pred: Tensor) -> None:
    warn(
        "broadcast",
        f"got targets of shape {y_true.shape} for predictions of shape {y_pred.shape}. They broadcast, so one value is "
        "compared with several. Reshape the targets, or change the last layer, until the two shapes are equal.",
    )


@contextmanager
def watching_broadcasts(y_true: Any, y_pred: Any) -> Iterator[None]:
    """Warns if a user's code in the block pairs every target with every prediction, as (N,) with (N, 1) does."""
    nodes = [] if scope.trace is None else scope.trace.nodes
    start = len(nodes)
    yield
    if isinstance(y_true, Tensor) and isinstance(y_pred, Tensor):
        for node in nodes[start:]:
            if (
                isinstance(node.op, elementwise.Elementwise)
                and {y_true.shape, y_pred.shape} <= {x.shape for x in node.inputs}
                and any(x is y_true or x is y_pred for x in node.inputs)
                and node.outputs[0].size > max(y_true.size, y_pred.size)
            ):
                warn_of_broadcast(y_true, y_pred)

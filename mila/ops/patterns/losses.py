"""Cross-entropy reads the logits where the last product left them."""

from typing import Any

from mila import dtypes
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Tensor, elementwise, primitives
from mila.ops import fused


@pattern(fused.softmax_cross_entropy)
def _loss_of_leading_columns(match: Match, logits: Tensor, targets: Tensor, **settings: Any) -> Any:
    node = match.producer(logits, primitives.window, sole=False)
    if node is None or any(node.settings["starts"]) or set(node.settings["steps"]) != {1}:
        return None
    (whole,) = node.inputs
    return fused.softmax_cross_entropy(whole, targets, **settings) if whole.shape[:-1] == targets.shape else None


@pattern(fused.softmax_cross_entropy)
def _loss_of_widened_logits(match: Match, logits: Tensor, targets: Tensor, **settings: Any) -> Any:
    node = match.producer(logits, elementwise.cast, sole=False)
    if node is None or node.inputs[0].dtype not in dtypes.HALVES or logits.dtype != "float32":
        return None
    return fused.softmax_cross_entropy(node.inputs[0], targets, **settings)

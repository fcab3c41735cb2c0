"""Attention without projections. It takes `[query, value]` or `[query, value, key]`, and their masks."""

from collections.abc import Sequence
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor, Variable
from mila.layers.activations.softmax import masked_softmax
from mila.layers.layer import Layer, Shape
from mila.ops import masking
from mila.random.seeds import dropout_generator

__all__ = ["AdditiveAttention", "Attention"]


class _SingleHead(Layer):
    supports_masking = True
    scale: Variable | None

    def __init__(self, use_scale: bool, dropout: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_scale, self.seed = use_scale, seed
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.seed_generator = dropout_generator(dropout, seed)

    def _check(self, inputs: Sequence[Any]) -> None:
        """Of tensors or of their shapes. The shape of a lone tensor is a tuple too, but of integers."""
        if not isinstance(inputs, list | tuple) or len(inputs) not in (2, 3) or isinstance(inputs[-1], int):
            raise ValueError(f"{self._owner} takes `[query, value]` or `[query, value, key]`.")

    def _calculate_scores(self, query: Tensor, key: Tensor) -> Tensor:
        raise NotImplementedError

    def _scaled(self, x: Tensor) -> Tensor:
        return x if self.scale is None else x * self.scale

    def _calculate_score_mask(self, scores: Tensor, v_mask: Tensor | None, use_causal_mask: bool) -> Tensor | None:
        """It broadcasts to the scores, or is that of the values, (B, S)."""
        if not use_causal_mask:
            return v_mask if v_mask is None or v_mask.ndim == 2 else ops.expand_dims(v_mask, -2)
        causal = ops.tri(scores.shape[-2], scores.shape[-1], dtype="bool")[None]
        return causal if v_mask is None else ops.logical_and(ops.expand_dims(v_mask, -2), causal)

    def _apply_scores(
        self, scores: Tensor, value: Tensor, scores_mask: Tensor | None = None, training: bool | None = False
    ) -> tuple[Tensor, Tensor]:
        """The output, and the weights of the values."""
        if scores_mask is not None and scores_mask.ndim == 2:
            scores_mask = ops.expand_dims(scores_mask, -2)
        weights = masked_softmax(scores, scores_mask)
        if training and self.dropout:
            weights = random.dropout(weights, self.dropout, seed=self.seed_generator)
        return weights @ value, weights

    def call(
        self,
        inputs: Sequence[Tensor],
        mask: Sequence[Tensor | None] | None = None,
        training: bool | None = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        self._check(inputs)
        query, value, key = inputs[0], inputs[1], inputs[-1]
        query_mask, value_mask = (mask or [None, None])[:2]
        value_mask = masking.wanted(self._owner, value, value_mask)
        query_mask, value_mask = (None if m is None else ops.cast(m, "bool") for m in (query_mask, value_mask))
        query = masking.blanked(query, query_mask)
        value, key = (masking.unmasked(masking.blanked(x, value_mask)) for x in (value, key))
        scores = self._calculate_scores(query, key)
        allowed = self._calculate_score_mask(scores, value_mask, use_causal_mask)
        output, weights = self._apply_scores(scores=scores, value=value, scores_mask=allowed, training=training)
        if query_mask is not None:
            output = ops.where(query_mask[..., None], output, 0)
        return (output, weights) if return_attention_scores else output

    def compute_mask(self, inputs: Sequence[Tensor], mask: Sequence[Tensor | None] | None = None) -> Tensor | None:
        return mask[0] if mask else None


def _pair_sums(query: Tensor, key: Tensor) -> Tensor:
    return ops.add(ops.expand_dims(query, -2), ops.expand_dims(key, -3))


class Attention(_SingleHead):
    """Luong's attention: weighs the values by the softmax of the queries' dot products with the keys."""

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(use_scale, dropout, seed, **kwargs)
        self.score_mode = checks.one_of(self, "score_mode", score_mode, ("dot", "concat"))

    def build(self, input_shape: Sequence[Shape]) -> None:
        self._check(input_shape)
        self.scale = self.add_weight((), "ones", name="scale") if self.use_scale else None
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def _calculate_scores(self, query: Tensor, key: Tensor) -> Tensor:
        if self.score_mode == "dot":
            return self._scaled(query @ ops.swapaxes(key, -1, -2))
        return ops.sum(ops.tanh(self._scaled(_pair_sums(query, key))), axis=-1) * self.concat_score_weight


class AdditiveAttention(_SingleHead):
    """Bahdanau's attention: scores each query and key by a weighted sum of `tanh(query + key)`."""

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(use_scale, dropout, **kwargs)

    def build(self, input_shape: Sequence[Shape]) -> None:
        self._check(input_shape)
        self.scale = self.add_weight(input_shape[0][-1:], "glorot_uniform", name="scale") if self.use_scale else None

    def _calculate_scores(self, query: Tensor, key: Tensor) -> Tensor:
        return ops.sum(self._scaled(ops.tanh(_pair_sums(query, key))), axis=-1)

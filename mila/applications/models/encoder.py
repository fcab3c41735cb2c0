"""Encoders of text."""

from typing import Any

from mila.applications.models.text import TextModel
from mila.applications.transformer.encoder import Encoder
from mila.applications.transformer.heads import Head
from mila.applications.transformer.inputs import Tokens
from mila.graph import Tensor
from mila.layers import InputSpec

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class PretrainedEncoder(TextModel):
    """BERT and its kin: a `backbone`, and a `head` unless the task is "features".

    From ids, or from what `preprocess` gives, it makes logits (B, labels) or (B, T, labels), those of an answer's start
    and end (B, T, 2), or states (B, T, width).
    """

    def build(self, input_shape: Any) -> None:
        self.backbone = Encoder(self._parts, Tokens, "backbone")
        self.backbone.build(input_shape)
        count = len(self.labels) if self.labels else 2
        self.head = None if self.task == "features" else Head(self._parts, count, pools=self.task == "classification")

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        named = self._named(inputs, _INPUTS, mask)
        self._require_in_context(named["input_ids"])
        real = self._real_tokens(named)
        only_first = isinstance(self.head, Head) and self.head.reads_only_first
        states = self.backbone(named["input_ids"], real, only_first=only_first, types=named.get("token_type_ids"))
        return states if self.head is None else self.head(states)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor | None:
        """Where each token has an output, losses and later layers leave out the padding."""
        is_by_token = self.task in ("features", "token_classification")
        return self._real_tokens(self._named(inputs, _INPUTS, None)) if is_by_token else None

    def _packed_states(self, ids: Tensor, positions: Tensor, segments: Tensor) -> Any:
        return self.backbone(ids, segments=segments, positions=positions)

    def _input_signature(self) -> Any:
        names = _INPUTS if self.style.token_types > 1 else _INPUTS[:2]
        return {name: InputSpec("int32", (None, None), name=name) for name in names}

"""Decoders that attend to an encoder's output."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mila import ops
from mila.applications.generation.decoding import Source, bucket
from mila.applications.generation.prompts import Prompts
from mila.applications.models.decoder import PretrainedDecoder
from mila.applications.models.text import real_steps
from mila.applications.transformer.block import Sight
from mila.applications.transformer.encoder import Encoder
from mila.applications.transformer.inputs import Frames
from mila.applications.transformer.parts import Parts
from mila.graph import Tensor
from mila.layers import InputSpec
from mila.layers.language.cache import Cache
from mila.utils.arrays import pad_sequences


class Seq2Seq(PretrainedDecoder):
    """Its inputs are the encoder's, and `decoder_input_ids`, which by default are the start token alone."""

    encoder: Encoder
    _source_names: ClassVar[tuple[str, ...]]
    _embeddings: ClassVar[type[Frames] | None] = None
    """The encoder's first layer, unless it shares the decoder's table."""

    def build(self, input_shape: Any) -> None:
        style = self.style
        sizes: dict[str, Any] = {
            "num_layers": style.encoder_layers or style.num_layers,
            "num_heads": style.encoder_heads or style.num_heads,
            "mlp_width": style.encoder_mlp_width or style.mlp_width,
            "context_length": style.encoder_length,
        }
        self.encoder = Encoder(Parts(replace(style, **sizes), self.dtype_policy), self._embeddings, "encoder")
        self.encoder.build(input_shape if self._embeddings else (*input_shape, style.width))
        super().build(input_shape)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        named = self._named(inputs, (*self._source_names, "decoder_input_ids", "decoder_attention_mask"), mask)
        memory, real = self._memory(named)
        ids = named.get("decoder_input_ids")
        if ids is None:
            ids = ops.full((memory.shape[0], 1), self._start(), "int32")
        written = real_steps(named, "decoder_attention_mask")
        mask, memory_mask = (None if steps is None else steps[:, None, None] for steps in (written, real))
        sight = Sight(ops.arange(ids.shape[1]), mask=mask, memory=memory, memory_mask=memory_mask)
        return self._outputs(ids, written, sight)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor | None:
        """Losses and later layers leave out the padding of the targets."""
        return real_steps(inputs, "decoder_attention_mask")

    def _start(self) -> int:
        if self.start_token is None:
            raise ValueError(f"{self._owner} has no `start_token` for its decoder. Pass one to `from_pretrained`.")
        return self.start_token

    def _memory(self, source: Mapping[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """The encoder's output, and which of its steps are no padding."""
        raise NotImplementedError

    def _teaching(self, source: Source, rows: list[list[int]]) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
        """`rows` are what the decoder should write after its start token."""
        if len(rows) != (count := len(source[self._source_names[0]])):
            raise ValueError(f"`examples` needs a target for each input, but got {len(rows)} for {count}.")
        ids = pad_sequences([[self._start(), *row[:-1]] for row in rows], padding="post")
        real = pad_sequences([[1] * len(row) for row in rows], padding="post")
        return {**source, "decoder_input_ids": ids, "decoder_attention_mask": real}, pad_sequences(rows, padding="post")


class T5(Seq2Seq):
    """From text to text. `generate` and `stream` give only the answer, and `embed` pools the encoder's states."""

    _source_names = ("input_ids", "attention_mask")

    def _memory(self, source: Mapping[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        real = self._real_tokens(source)
        return self.encoder(self.token_embedding(source["input_ids"]), real), real

    def _packed_states(self, ids: Tensor, positions: Tensor, segments: Tensor) -> Any:
        return self.encoder(self.token_embedding(ids), segments=segments)

    def _source_of(self, prompts: Prompts) -> Source:
        length = bucket(max(map(len, prompts.rows)))
        real = np.arange(length) < np.array([[len(row)] for row in prompts.rows])
        return {"input_ids": pad_sequences(prompts.rows, length, padding="post"), "attention_mask": real}

    def _sight_of(self, cache: Cache, source: Mapping[str, Tensor]) -> Sight:
        memory = self._memory(source)[0] if source else None
        real = cache.kept("real", lambda: source["attention_mask"])
        return Sight(cache.positions, cache=cache, memory=memory, memory_mask=real[:, None, None])

    def examples(  # type: ignore[override]
        self, texts: Any, targets: Any, max_length: int | None = None
    ) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
        """The `x` and `y` with which `fit` teaches it to answer each text with its target."""
        rows = [encoding.ids for encoding in self._encoded(targets, max_length)]
        return self._teaching(self.preprocess(texts, max_length), rows)

    def _input_signature(self) -> Any:
        names = (*self._source_names, "decoder_input_ids")
        return {name: InputSpec("int32", (None, None), name=name) for name in names}

"""Models that write text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from mila import checks, ops, tree
from mila.applications.generation import replies
from mila.applications.generation.decoding import Decoder, Decodings, Source
from mila.applications.generation.prompts import Prompts, StopTokens
from mila.applications.generation.sampling import Sampling
from mila.applications.generation.writing import StopStrings, Writing, checked_stop_strings
from mila.applications.hub.family import Settings
from mila.applications.models.text import TextModel, real_steps
from mila.applications.preprocessors import templates
from mila.applications.preprocessors.chat import Conversation
from mila.applications.transformer.block import Block, Sight
from mila.applications.transformer.encoder import Encoder
from mila.applications.transformer.positions import DistanceBias
from mila.graph import Tensor
from mila.layers import InputSpec, Layer
from mila.layers.input_spec import check_inputs
from mila.layers.language.cache import Cache
from mila.layers.quantization.quantizing import Care
from mila.layers.tracking import layers_from
from mila.ops.fused.attention import narrowed
from mila.random.seeds import Seed


class PretrainedDecoder(TextModel):
    """Gives the logits of each next token: (B, T) -> (B, T, vocabulary_size).

    For the task "classification" it gives logits (B, labels) from each row's last token, and for "features" its states.
    """

    start_token: int | None
    stop_tokens: Sequence[int]
    encoder: Encoder | None = None
    _task_if_headless = "generation"

    def build(self, input_shape: Any) -> None:
        parts, style = self._parts, self.style
        self.token_embedding = parts.table("token_embedding", style.vocabulary_size)
        is_learned, is_relative = style.positions == "learned", style.positions == "relative"
        self.position_embedding = parts.table("position_embedding", style.context_length) if is_learned else None
        self.distance_bias = DistanceBias(parts, is_causal=True) if is_relative else None
        self.drop = parts.dropout(style.embedding_dropout)
        has_memory = self.encoder is not None
        self.blocks = [
            Block(parts, number, is_causal=True, has_memory=has_memory) for number in range(style.num_layers)
        ]
        self.final_norm = parts.norm("final_norm")
        self.final_drop = parts.dropout(style.final_dropout, "final_dropout")
        has_head = self.labels or (self.task == "generation" and not style.tie_embeddings)
        units = len(self.labels) if self.labels else style.vocabulary_size
        self.head = parts.dense("head", units, use_bias=False) if has_head else None

    def _settings(self) -> Settings:
        return super()._settings() | ({"tie_embeddings": self.head is None} if self.task == "generation" else {})

    def _cares(self) -> dict[Layer, Care]:
        """Errors cost most where few layers follow: in the last sixteenth of the blocks, and in the tokens' logits."""
        count = len(self.blocks)
        last = self.blocks[count - count // 16 :]
        cares = super()._cares() | {layer: Care(least_bits=8) for block in last for layer in layers_from(block)}
        if self.task == "generation":
            cares[self.head or self.token_embedding] = Care(least_bits=8, gains=self.final_norm.weights[0])
        return cares

    # Calling

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        """Takes ids, what `preprocess` gives, or the `(tokens, positions, segments)` of `utils.pack_sequences`.

        Ids alone may be padded on the right, where no earlier token sees it.
        """
        if isinstance(inputs, Sequence) and len(inputs) == 3:
            check_inputs(self._owner, [InputSpec(ndim=2)] * 3, inputs)
            ids, positions, segments = tree.flatten(inputs)
            self._named(ids, ["input_ids"], mask)
            if self.labels:
                raise ValueError(f"{self._owner} classifies whole rows, so it cannot take packed ones. Pad them.")
            return self._outputs(ids, None, Sight(positions, segments))
        named = self._named(inputs, ("input_ids", "attention_mask", "token_type_ids"), mask)
        ids, real = named["input_ids"], real_steps(inputs)
        return self._outputs(ids, real, _padded_sight(ids, real), named.get("token_type_ids"))

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor | None:
        """Where each token has an output, losses and later layers leave out the padding."""
        return None if self.labels else real_steps(inputs)

    def _outputs(self, ids: Tensor, real: Tensor | None, sight: Sight, types: Tensor | None = None) -> Any:
        self._require_in_context(ids)
        features = self._features(ids, sight, types)
        if self.labels:
            features = self._at_last_token(features, ids, real)
        return self._states(features) if self.task == "features" else self._logits(features)

    def _at_last_token(self, features: Tensor, ids: Tensor, real: Tensor | None) -> Tensor:
        is_token = ops.not_equal(ids, -1 if self.style.pad_token is None else self.style.pad_token)
        last = ops.argmax(ops.arange(ids.shape[1]) * (is_token if real is None else is_token & real), axis=1)
        return ops.take_along_axis(features, last[:, None, None], axis=1)[:, 0]

    def _features(self, ids: Tensor, sight: Sight, types: Tensor | None = None) -> Any:
        """The output of the last block."""
        x = self.token_embedding(ids)
        if self.style.scales_embeddings:
            x = x * self.style.width**0.5
        if self.position_embedding is not None:
            x = x + self.position_embedding(sight.positions)
        if types is not None and self.style.types_are_tokens:
            x = x + self.token_embedding(types)
        if self.distance_bias is not None:
            if sight.cache is None:
                bias = self.distance_bias(ops.arange(ids.shape[1])[None], ids.shape[1])
            else:
                bias = self.distance_bias(sight.cache.positions, sight.cache.capacity)
            sight = replace(sight, mask=bias if sight.mask is None else narrowed(bias, sight.mask))
        x = self.drop(x)
        for block in self.blocks:
            x = block(x, sight)
        return x

    def _states(self, features: Tensor) -> Any:
        return self.final_drop(self.final_norm(features))

    def _logits(self, features: Tensor) -> Any:
        x, cap = self._states(features), self.style.logit_cap
        if self.style.scales_features:
            x = x * self.style.width**-0.5
        logits = self.token_embedding.project(x) if self.head is None else self.head(x)
        return ops.tanh(logits / cap) * cap if cap and self.task == "generation" else logits

    def _packed_states(self, ids: Tensor, positions: Tensor, segments: Tensor) -> Any:
        return self._states(self._features(ids, Sight(positions, segments)))

    def _input_signature(self) -> Any:
        return InputSpec("int32", (None, None), name="ids")

    def examples(self, texts: Any, max_length: int | None = None) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
        """The `x` and `y` with which `fit` teaches it these texts: each token's target is the next one."""
        inputs = self.preprocess(texts, max_length)
        ids, real = inputs["input_ids"], inputs["attention_mask"]
        return {"input_ids": ids[:, :-1], "attention_mask": real[:, :-1] & real[:, 1:]}, ids[:, 1:]

    # Generating

    def generate(
        self,
        prompt: Any,
        max_new_tokens: int = 50,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: Seed = None,
        *,
        min_p: float | None = None,
        repetition_penalty: float = 1.0,
        stop_tokens: StopTokens = None,
        stop_strings: StopStrings = None,
        strip_prompt: bool = False,
    ) -> Any:
        """Continues a text, a row of ids or a batch of either, and answers in the same form. `temperature=0` is greedy.

        A row ends at one of `stop_tokens`, by default the model's. Ids include that token, and text leaves it out.
        Text also ends before the first of `stop_strings`, and ids with the token that completes it.
        """
        prompts = self._prompts(prompt, stop_tokens, stop_strings)
        sampling = Sampling(temperature, top_k, top_p, seed, min_p, repetition_penalty)
        continuations: list[list[int]] = [[] for _ in prompts.rows]
        for row, token in self._continued(prompts, max_new_tokens, sampling):
            continuations[row].append(token)
        return prompts.answer(continuations, strip_prompt)

    def stream(
        self,
        prompt: Any,
        max_new_tokens: int = 50,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: Seed = None,
        *,
        min_p: float | None = None,
        repetition_penalty: float = 1.0,
        stop_tokens: StopTokens = None,
        stop_strings: StopStrings = None,
    ) -> Iterator[Any]:
        """Yields what `generate` would add to one prompt, as it comes: pieces of text, or ids."""
        prompts = self._prompts(prompt, stop_tokens, stop_strings)
        if prompts.is_batch:
            raise ValueError("`stream` takes one prompt, but got a batch. Open a stream for each, or use `generate`.")
        sampling = Sampling(temperature, top_k, top_p, seed, min_p, repetition_penalty)
        ids = (token for _, token in self._continued(prompts, max_new_tokens, sampling))
        return prompts.pieces(ids) if prompts.is_text else ids

    def _prompts(self, prompt: Any, stop_tokens: StopTokens, stop_strings: StopStrings = None) -> Prompts:
        self._require_generation()
        return Prompts(self, prompt, stop_tokens, stop_strings)

    def _require_generation(self) -> None:
        if self.task != "generation":
            raise ValueError(
                f"{self._owner} has the task {self.task!r}, and cannot write. Load it with task='generation'."
            )

    def _source_of(self, prompts: Prompts) -> Source:
        return {}

    def _sight_of(self, cache: Cache, source: Mapping[str, Tensor]) -> Sight:
        """That of one pass of decoding."""
        return Sight(cache.positions, cache=cache)

    @cached_property
    def _decodings(self) -> Decodings:
        def features(ids: Tensor, cache: Cache, source: Mapping[str, Tensor]) -> Any:
            return self._features(ids, self._sight_of(cache, source))

        return Decodings(Decoder(self, self.style, features, self._logits))

    def _continued(self, prompts: Prompts, count: int, sampling: Sampling) -> Iterator[tuple[int, int]]:
        """Checks the request at once. Then gives each new id, with the number of its row, as it is asked for."""
        count = checks.integer("generate", "max_new_tokens", count, least=0)
        longest, context = max(map(len, prompts.starts)), self.style.context_length
        if context and longest + count > context:
            raise ValueError(
                f"{self._owner} has a context of {context} tokens, but a prompt of {longest} and "
                f"max_new_tokens={count} need {longest + count}. Shorten the prompt, or ask for fewer tokens."
            )
        source = self._source_of(prompts)

        def decode() -> Iterator[tuple[int, int]]:
            open_rows = list(range(len(prompts.rows)))
            with self._decodings.lent(len(open_rows), longest + count, source) as decoding:
                for ids in islice(decoding.run(prompts.starts, source, sampling), count):
                    yield from ((row, int(ids[row])) for row in open_rows)
                    open_rows = [row for row in open_rows if not prompts.ends(row, int(ids[row]))]
                    if not open_rows:
                        break

        return decode()

    # Chatting

    @property
    def chat_template(self) -> str | None:
        """The Jinja template that turns messages into a prompt, or None. Every kind of saved file holds it."""
        return templates.stored(self._files).get("default")

    @chat_template.setter
    def chat_template(self, source: str | None) -> None:
        self._files = templates.replaced(self._files, source)

    def chat(
        self,
        messages: Any,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: Seed = None,
        *,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_strings: StopStrings = None,
        stream: bool = False,
        **variables: Any,
    ) -> Any:
        """The reply to dicts of a `role` and a `content`, or to one text. With `stream`, its pieces as they come.

        Settings of sampling that are None follow the checkpoint, and `temperature=0` is greedy. Other keywords, such as
        `tools`, go to the template. No text of the caller's can become a special token.
        """
        conversation = self._conversation(messages, variables)
        ids, count = replies.prompt_and_length(self, conversation, max_new_tokens)
        prompts = self._prompts(ids, replies.stop_tokens(self, conversation))
        given = {"top_k": top_k, "top_p": top_p, "min_p": min_p, "repetition_penalty": repetition_penalty}
        sampling = replies.sampling(self._files, seed, temperature=temperature, **given)
        writing = Writing(self.tokenizer, prompts.stops, checked_stop_strings(stop_strings))
        # No local may hold the stream: a traceback of Jinja's can keep this frame, and with it the stream's cache.
        deliver = iter if stream else "".join
        return deliver(writing.pieces(token for _, token in self._continued(prompts, count, sampling)))

    def chat_ids(self, messages: Any, *, add_generation_prompt: bool = True, **variables: Any) -> list[int]:
        """The ids that `chat` continues. Without the generation prompt, those of a finished conversation."""
        return self._conversation(messages, variables).ids(add_generation_prompt)

    def _conversation(self, messages: Any, variables: Mapping[str, Any]) -> Conversation:
        return Conversation(self._owner, self.tokenizer, self._files, messages, variables)


def _padded_sight(ids: Tensor, real: Tensor | None) -> Sight:
    """Padding on the left takes no positions, so a row gives what it would alone."""
    positions = ops.arange(ids.shape[1])
    if real is None:
        return Sight(positions)
    leading = ops.argmax(ops.cast(real, "int32"), axis=1, keepdims=True)
    return Sight(ops.maximum(positions - leading, 0), mask=real[:, None, None])

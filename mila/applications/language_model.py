"""What the language models share: logits, generation, a tokenizer and Hugging Face checkpoints."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

from mila import checks, initializers, ops, tree
from mila.applications import checkpoints, tokenizing
from mila.applications.checkpoints import Checkpoint, Format
from mila.applications.decoding import Decoder, Sampling, bucket
from mila.applications.prompts import Prompts
from mila.graph import Tensor
from mila.graph.scope import scoped
from mila.layers import Dense, Embedding, InputSpec, Layer
from mila.layers.input_spec import check_inputs
from mila.layers.language.cache import Cache
from mila.models import Model
from mila.random.seeds import Seed
from mila.saving.writing import PathLike

_KEPT_DECODERS = 3
_LEAST_CAPACITY = 64


class LanguageModel(Model, ABC):
    """Gives the logits of each next token: (B, T) -> (B, T, vocabulary_size). It is built when it is made."""

    tokenizer: Any = None
    """A `tokenizers.Tokenizer`, or None. Every kind of saved file holds it."""
    token_embedding: Embedding
    final_norm: Layer
    head: Dense | None
    _format: ClassVar[Format]
    _decoders: OrderedDict[tuple[int, int], Decoder]

    def __init__(
        self,
        vocabulary_size: int,
        context_length: int,
        width: int,
        num_layers: int,
        num_heads: int,
        *,
        tie_embeddings: bool = True,
        initializer_range: float = 0.02,
        start_token: int | None = None,
        stop_tokens: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = checks.integer(self, "vocabulary_size", vocabulary_size)
        self.context_length = checks.integer(self, "context_length", context_length)
        self.width = checks.integer(self, "width", width)
        self.num_layers = checks.integer(self, "num_layers", num_layers)
        self.num_heads = checks.integer(self, "num_heads", num_heads)
        self.tie_embeddings = tie_embeddings
        self.initializer_range = checks.number(self, "initializer_range", initializer_range)
        self.start_token = None if start_token is None else checks.integer(self, "start_token", start_token, least=0)
        self.stop_tokens = tuple(checks.integer(self, "stop_tokens", token, least=0) for token in stop_tokens)
        self._tokenizer_settings: dict[str, bytes] = {}
        vars(self)["_decoders"] = OrderedDict()

    def _normal(self, scale: float = 1.0) -> Any:
        return initializers.RandomNormal(stddev=scale * self.initializer_range) if self.initializer_range else "zeros"

    def _embedding(self, rows: int, name: str) -> Embedding:
        layer = Embedding(rows, self.width, self._normal(), dtype=self.dtype_policy, name=name)
        layer.build((None, None))
        return layer

    def _built(self, layer: Any) -> Any:
        layer.build((None, None, self.width))
        return layer

    def _head(self) -> Any:
        if self.tie_embeddings:
            return None
        head = Dense(self.vocabulary_size, None, False, self._normal(), dtype=self.dtype_policy, name="head")
        return self._built(head)

    @abstractmethod
    def _features(self, ids: Tensor, positions: Tensor, cache: Cache | None, segments: Tensor | None = None) -> Any:
        """The output of the last block."""

    def _logits(self, features: Tensor) -> Any:
        x = self.final_norm(features)
        if self.head is not None:
            return self.head(x)
        with scoped(autocast=self.compute_dtype):
            return ops.matmul(x, ops.transpose(self.token_embedding.embeddings))

    def call(self, inputs: Tensor | Sequence[Tensor], training: bool | None = None, mask: Any = None) -> Any:
        """The logits of ids, or of the `(tokens, positions, segments)` that `utils.pack_sequences` gives.

        Pad short rows on the right, where no earlier token sees it.
        """
        for each in tree.flatten(mask):
            checks.unsupported(self, mask=each)
        is_packed = isinstance(inputs, Sequence) and len(inputs) == 3
        check_inputs(self._owner, [InputSpec(ndim=2)] * (3 if is_packed else 1), inputs)
        ids, *packing = tree.flatten(inputs)
        if ids.shape[1] > self.context_length:
            raise ValueError(
                f"{self._owner} has a context of {self.context_length} tokens, but got shape {ids.shape}. "
                "Cut the rows into shorter windows."
            )
        positions, segments = packing or (ops.arange(ids.shape[1]), None)
        return self._logits(self._features(ids, positions, None, segments))

    def _input_signature(self) -> Any:
        return InputSpec("int32", (None, None), name="ids")

    def generate(
        self,
        prompt: Any,
        max_new_tokens: int = 50,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: Seed = None,
        *,
        stop_tokens: Any = None,
        strip_prompt: bool = False,
    ) -> Any:
        """Continues a text, a row of ids or a batch of either, and answers in the same form. `temperature=0` is greedy.

        A row ends at one of `stop_tokens`, by default the model's. Ids include that token, and text leaves it out.
        """
        prompts = Prompts(self, prompt, stop_tokens)
        continuations: list[list[int]] = [[] for _ in prompts.rows]
        for row, token in self._continued(prompts, max_new_tokens, Sampling(temperature, top_k, top_p, seed)):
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
        stop_tokens: Any = None,
    ) -> Iterator[Any]:
        """Yields what `generate` would add to one prompt, as it comes: pieces of text, or ids."""
        prompts = Prompts(self, prompt, stop_tokens)
        if prompts.is_batch:
            raise ValueError("`stream` takes one prompt, but got a batch. Open a stream for each, or use `generate`.")
        sampling = Sampling(temperature, top_k, top_p, seed)
        ids = (token for _, token in self._continued(prompts, max_new_tokens, sampling))
        return prompts.pieces(ids) if prompts.is_text else ids

    def _continued(self, prompts: Prompts, count: int, sampling: Sampling) -> Iterator[tuple[int, int]]:
        """Checks the request at once. Then gives each new id, with the number of its row, as it is asked for."""
        count, longest = checks.integer("generate", "max_new_tokens", count, least=0), max(map(len, prompts.rows))
        if longest + count > self.context_length:
            raise ValueError(
                f"{self._owner} has a context of {self.context_length} tokens, but a prompt of {longest} and "
                f"max_new_tokens={count} need {longest + count}. Shorten the prompt, or ask for fewer tokens."
            )
        size = len(prompts.rows), min(max(bucket(longest + count), _LEAST_CAPACITY), self.context_length)

        def decode() -> Iterator[tuple[int, int]]:
            # A decoder is out of the table while it works, so that other streams and threads get their own.
            decoder = self._decoders.pop(size, None) or Decoder(self, *size)
            open_rows = list(range(len(prompts.rows)))
            try:
                for ids in islice(decoder.run(prompts.rows, sampling), count):
                    yield from ((row, int(ids[row])) for row in open_rows)
                    if not (open_rows := [row for row in open_rows if ids[row] not in prompts.stops]):
                        break
            finally:
                self._decoders[size] = decoder
                if len(self._decoders) > _KEPT_DECODERS:
                    self._decoders.popitem(last=False)

        return decode()

    @classmethod
    def from_pretrained(cls, name_or_folder: PathLike, *, revision: str | None = None, **kwargs: Any) -> Self:
        """Loads a safetensors checkpoint and its tokenizer from a folder, or by name from the Hugging Face Hub.

        Keywords go to the constructor, in place of the checkpoint's settings: `dtype="bfloat16"`, `dropout=0`.
        """
        checkpoint = Checkpoint(name_or_folder, revision)
        arguments = checkpoint.arguments(cls._format) | kwargs
        spread = arguments.pop("initializer_range")
        with checkpoint.opened() as tensors:
            model = cls(**arguments, initializer_range=0)  # Zeros take no time to draw.
            checkpoints.assign(cls._format, model, tensors)
        model.initializer_range = spread
        model.load_assets(checkpoint.folder)
        return model

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes the weights, config and tokenizer to a folder that `from_pretrained` and `transformers` both load."""
        checkpoints.write(self._format, self, Path(folder))
        self.save_assets(folder)

    def save_assets(self, dir_path: PathLike) -> None:
        """Writes the tokenizer's files, if it has one."""
        if self.tokenizer is not None:
            tokenizing.write(Path(dir_path), self.tokenizer, self._tokenizer_settings)

    def load_assets(self, dir_path: PathLike) -> None:
        """Takes the tokenizer from a folder, if it has one."""
        if found := tokenizing.read(Path(dir_path)):
            self.tokenizer, self._tokenizer_settings = found

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_decoders": OrderedDict()}

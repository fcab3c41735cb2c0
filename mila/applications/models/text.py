"""What the models of text share: a tokenizer, and inputs by the names of `transformers`."""

import zlib
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from mila import checks, ops, tree
from mila.applications.embedding import Embedder, Modules
from mila.applications.models.pretrained import Pretrained
from mila.applications.preprocessors import text
from mila.applications.preprocessors.files import Files
from mila.applications.preprocessors.tokenizer import Tokenizer, read_tokenizer
from mila.applications.transformer.parts import Parts
from mila.applications.transformer.style import Style
from mila.compiler.function import Function
from mila.graph import Tensor
from mila.graph.variable import context_for

_TOKENIZER = "tokenizer.json"
_PLAIN_SETTINGS = {"tokenizer_config.json": b'{"tokenizer_class": "PreTrainedTokenizerFast"}\n'}
_WITH_PROGRAMS = ("_embedder", "_decodings")
"""Cached attributes whose programs read this model's weights, so that a copy must make its own."""


class TextModel(Pretrained[Style]):
    _kind_of_style = Style
    _checksum_as_read: int | None = None

    @property
    def _parts(self) -> Parts:
        return Parts(self.style, self.dtype_policy)

    @property
    def tokenizer(self) -> Tokenizer:
        """A `tokenizers.Tokenizer`, or None. Every kind of saved file holds it."""
        if "_tokenizer" not in vars(self):  # It may take more time and memory than the weights.
            tokenizer = read_tokenizer(self._files)
            checksum = None if tokenizer is None else zlib.crc32(tokenizer.to_str().encode())
            vars(self).update(_tokenizer=tokenizer, _checksum_as_read=checksum)
        return vars(self)["_tokenizer"]

    @tokenizer.setter
    def tokenizer(self, tokenizer: Tokenizer) -> None:
        vars(self)["_tokenizer"] = tokenizer
        if tokenizer is None:
            self._files = {name: content for name, content in self._files.items() if name not in text.FILES}
            self._checksum_as_read = None

    def _take_files(self, files: Files) -> None:
        """It keeps its tokenizer unless the files have one."""
        if files.keys().isdisjoint(text.FILES):
            files = {name: content for name, content in self._files.items() if name in text.FILES} | dict(files)
        else:
            vars(self).pop("_tokenizer", None)
            self._checksum_as_read = None
        super()._take_files(files)

    def _current_files(self) -> Files:
        """The tokenizer's are written as they came, unless it was changed or replaced."""
        if vars(self).get("_tokenizer") is None:
            return self._files
        content = self.tokenizer.to_str().encode()
        if zlib.crc32(content) == self._checksum_as_read:
            return self._files
        return _PLAIN_SETTINGS | self._files | {_TOKENIZER: content}

    def _encoded(self, texts: object, max_length: int | None = None) -> list[text.Encoding]:
        if self.tokenizer is None:
            raise ValueError(
                f"{self._owner} has no tokenizer, for want of a {_TOKENIZER}. Pass ids, or set `tokenizer`."
            )
        return text.encode(self.tokenizer, self._files, texts, self.style.context_length, max_length)

    def preprocess(self, texts: Any, max_length: int | None = None, padding: str | bool = "longest") -> dict[str, Any]:
        """The inputs for a text, or for many texts or pairs. Each is cut to `max_length`, or to the model's limit.

        Rows are as long as the longest, or with `padding="max_length"` as that, so that all calls share one program.
        `padding=False` gives lists of rows, for `utils.bucket_by_length`.
        """
        checks.one_of("preprocess", "padding", padding, ("longest", "max_length", True, False))
        length = checks.integer("preprocess", "max_length", max_length) if padding == "max_length" else None
        encodings = self._encoded(texts, max_length)
        inputs = text.padded(self.tokenizer, self._files, encodings, length) if padding else text.unpadded(encodings)
        return {name: rows for name, rows in inputs.items() if name != "token_type_ids" or self.style.token_types > 1}

    def embed(self, texts: Any, prompt: str | None = None) -> NDArray[Any]:
        """A float32 vector for a text, or a row for each of many, pooled as the sentence-transformers checkpoint says.

        Any other checkpoint gives the mean of the last hidden states. `prompt` goes before each text.
        """
        return self._embedder.vectors(texts, Modules(self._files, prompt), self._encoded)

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self.style, Function(self._packed_states, context_for(self.weights)))

    def _packed_states(self, ids: Tensor, positions: Tensor, segments: Tensor) -> Any:
        """The last hidden states of rows that `pack_sequences` gave."""
        raise NotImplementedError

    def _named(self, inputs: Any, names: Collection[str], mask: Any) -> dict[str, Tensor]:
        """The first of the `names` is needed, and may come without a dict."""
        for each in tree.flatten(mask):
            checks.unsupported(self, mask=each)
        first, *_ = names
        if isinstance(inputs, list | tuple) and len(inputs) == 1:
            (inputs,) = inputs
        named = {first: inputs}
        if isinstance(inputs, Mapping):  # A tokenizer of `transformers` gives one that is no dict.
            named = {name: ops.convert_to_tensor(x) for name, x in inputs.items()}
        if not isinstance(named.get(first), Tensor) or not named.keys() <= set(names):
            got = sorted(named) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise ValueError(
                f"{self._owner} takes `{first}`, alone or in a dict with some of {list(names)[1:]}, but got {got}."
            )
        for name, x in named.items():
            like = named.get("decoder_input_ids" if name.startswith("decoder_") else "input_ids", x)
            if name != "input_features" and (x.ndim != 2 or x.shape != like.shape):
                raise ValueError(f"{self._owner} needs `{name}` of the ids' shape (batch, length), but got {x.shape}.")
        return named

    def _real_tokens(self, named: Mapping[str, Tensor]) -> Tensor | None:
        """For an encoder, which would attend to padding. Without a mask, that is the `pad_token`s that end a row."""
        if "attention_mask" in named or self.style.pad_token is None:
            return real_steps(named)
        ids = named["input_ids"]
        places = ops.arange(ids.shape[1])
        last = ops.max(places * ops.not_equal(ids, self.style.pad_token), 1, keepdims=True)
        return places <= last

    def _require_in_context(self, ids: Tensor) -> None:
        if self.style.context_length and ids.shape[1] > self.style.context_length:
            raise ValueError(
                f"{self._owner} has a context of {self.style.context_length} tokens, but got shape {ids.shape}. "
                "Cut the rows into shorter windows."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in _WITH_PROGRAMS}


def real_steps(inputs: Any, name: str = "attention_mask") -> Tensor | None:
    """Which steps are no padding, if the inputs say."""
    return ops.not_equal(inputs[name], 0) if isinstance(inputs, Mapping) and name in inputs else None

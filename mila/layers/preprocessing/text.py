import re
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, ops
from mila.graph.tensor import Tensor
from mila.layers.layer import Shape
from mila.layers.preprocessing.adapting import batches
from mila.layers.preprocessing.strings import StringLayer

# As in Keras, only ASCII counts as upper case, punctuation or white space.
_STANDARDS: dict[str, dict[int, Any]] = {
    "lower_and_strip_punctuation": str.maketrans(string.ascii_uppercase, string.ascii_lowercase, string.punctuation),
    "lower": str.maketrans(string.ascii_uppercase, string.ascii_lowercase),
    "strip_punctuation": str.maketrans("", "", string.punctuation),
}
_SPLITS: dict[str, Callable[[str], list[str]]] = {
    "whitespace": re.compile(r"\S+", re.ASCII).findall,
    "character": list,
}


class TextVectorization(StringLayer):
    """Cleans and splits texts, and gives their tokens' ids, or a `multi_hot`, `count` or `tf_idf` vector for each.

    It runs on the host, so call it on the data before a model sees it. Your own `standardize` maps a NumPy array
    of texts to as many texts, and your own `split` maps one to a list of tokens for each.
    """

    mask_token, oov_token = "", "[UNK]"

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[..., Any] | None = "lower_and_strip_punctuation",
        split: str | Callable[..., Any] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        checks.unsupported(self, ragged=ragged)
        self.ragged, self.encoding, self.ngrams = ragged, encoding, ngrams
        super().__init__(max_tokens, output_mode, pad_to_max_tokens, vocabulary, idf_weights, sparse, **kwargs)
        if not callable(standardize):
            checks.one_of(self, "standardize", standardize, (*_STANDARDS, None))
        if not callable(split):
            checks.one_of(self, "split", split, (*_SPLITS, None))
        if output_sequence_length is not None:
            checks.integer(self, "output_sequence_length", output_sequence_length)
            checks.one_of("With an `output_sequence_length`, TextVectorization", "output_mode", output_mode, ["int"])
        self.standardize, self.split, self.output_sequence_length = standardize, split, output_sequence_length
        if isinstance(ngrams, Sequence):
            self._widths = [checks.integer(self, "ngrams", width) for width in ngrams]
        else:
            self._widths = list(range(1, 1 + (1 if ngrams is None else checks.integer(self, "ngrams", ngrams))))

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learns the vocabulary, most frequent token first, from texts or from `steps` batches of them."""
        self._learn(tokens for batch in batches(data, steps, object) for tokens in self._tokenize(batch))

    def _tokenize(self, inputs: NDArray[Any]) -> list[list[str]]:
        """The tokens of each sample: a text, or without `split` a row of tokens."""
        per_sample = inputs.shape[-1] if inputs.ndim > 1 else 1
        if inputs.ndim > 2 or (per_sample != 1 and self.split is not None):
            raise ValueError(f"{self._owner} takes texts of shape (B,) or (B, 1), but got shape {inputs.shape}.")
        texts = self._tokens_of(inputs.ravel())
        if callable(self.standardize):
            texts = self._tokens_of(np.ravel(self.standardize(np.array(texts))))
        elif self.standardize is not None:
            texts = [text.translate(_STANDARDS[self.standardize]) for text in texts]
        if callable(self.split):
            samples = [self._tokens_of(tokens) for tokens in self.split(np.array(texts))]
        elif self.split is None:
            samples = [texts[start : start + per_sample] for start in range(0, len(texts), per_sample)]
        else:
            samples = list(map(_SPLITS[self.split], texts))
        return samples if self.ngrams is None else [self._ngrams_of(tokens) for tokens in samples]

    def _ngrams_of(self, tokens: list[str]) -> list[str]:
        return [" ".join(tokens[i : i + width]) for width in self._widths for i in range(len(tokens) - width + 1)]

    def _id_shape(self, shape: Shape) -> Shape:
        if self.split is None and self.ngrams is None and self.output_mode == "int" and not self.output_sequence_length:
            return shape
        return (*shape[:1], self.output_sequence_length)

    def call(self, inputs: Any) -> Tensor:
        texts = np.asarray(inputs, object)
        samples = self._tokenize(texts)
        length = self.output_sequence_length or max(map(len, samples), default=0)
        ids = np.full((len(samples), length), self._table.ids[self.mask_token], "int32")
        for row, tokens in zip(ids, samples, strict=True):
            row[: len(tokens)] = self._ids_of(tokens[:length])
        shape = [length if size is None else size for size in self._id_shape(texts.shape)]
        return self._encoded(ops.convert_to_tensor(ids.reshape(shape)))

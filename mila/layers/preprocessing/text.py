"""`TextVectorization`: from whole texts to ids or vectors."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, config
from mila.graph import Tensor
from mila.graph.text import Strings, numbers_from
from mila.layers.layer import Shape
from mila.layers.preprocessing import AS_IN_KERAS
from mila.layers.preprocessing.adapting import Samples, batches
from mila.layers.preprocessing.strings import StringLayer
from mila.layers.preprocessing.vocabulary import Vocabulary
from mila.registry import marks

__all__ = ["TextVectorization"]

_STANDARDS = ("lower_and_strip_punctuation", "lower", "strip_punctuation")
# As in Keras, only ASCII counts as punctuation or white space.
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ASCII_CAPITALS = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_SHORT = 256
_SPLITS: dict[str, Callable[[str], list[str]]] = {"whitespace": re.compile(r"\S+", re.ASCII).findall, "character": list}

_Sample = TypeVar("_Sample", bound=Sized)


class TextVectorization(StringLayer):
    """Cleans and splits texts, and gives their tokens' ids, or a `multi_hot`, `count` or `tf_idf` vector for each.

    Your own `standardize` maps a NumPy array of texts to as many texts, and your own `split` maps one to a list of
    tokens for each.
    Every alphabet is lowercased, unless the vocabulary has capitals beyond ASCII, as one that Keras made may.
    """

    mask_token, oov_token = "", "[UNK]"

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[[NDArray[np.str_]], ArrayLike] | None = "lower_and_strip_punctuation",
        split: str | Callable[[NDArray[np.str_]], Iterable[Iterable[str]]] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Vocabulary | None = None,
        idf_weights: ArrayLike | None = None,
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
        self._ngram_widths()

    def _ngram_widths(self) -> Sequence[int]:
        if isinstance(self.ngrams, Sequence):
            return [checks.integer(self, "ngrams", width) for width in self.ngrams]
        widest = 1 if self.ngrams is None else checks.integer(self, "ngrams", self.ngrams, most=1024)
        return range(1, widest + 1)

    def adapt(self, data: Samples, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learns the vocabulary, most frequent token first, from texts or from `steps` batches of them."""
        self._learn(batches(data, steps, object))

    def _documents(self, batch: NDArray[Any]) -> list[list[str]]:
        return self._tokenize(batch, keeps_capitals=False)

    def _tokenize(self, inputs: NDArray[Any], keeps_capitals: bool) -> list[list[str]]:
        """The tokens of each sample: a text, or without `split` a row of tokens."""
        per_sample = inputs.shape[-1] if inputs.ndim > 1 else 1
        if inputs.ndim > 2 or (per_sample != 1 and self.split is not None):
            raise ValueError(f"{self._owner} takes texts of shape (B,) or (B, 1), but got shape {inputs.shape}.")
        texts = self._tokens_of(inputs.ravel())
        if callable(standardize := self.standardize):
            texts = self._tokens_of(_by_length(lambda group: np.ravel(standardize(np.array(group))), texts))
        elif standardize is not None:
            if standardize.startswith("lower"):
                ascii_only = keeps_capitals or AS_IN_KERAS in marks.of(self)
                texts = [text.translate(_ASCII_CAPITALS) if ascii_only else text.lower() for text in texts]
            if standardize.endswith("strip_punctuation"):
                texts = [text.translate(_PUNCTUATION) for text in texts]
        if callable(split := self.split):
            samples = [self._tokens_of(tokens) for tokens in _by_length(lambda group: split(np.array(group)), texts)]
        elif split is None:
            samples = [texts[start : start + per_sample] for start in range(0, len(texts), per_sample)]
        else:
            samples = list(map(_SPLITS[split], texts))
        widths = self._ngram_widths()
        return samples if self.ngrams is None else [_ngrams_of(tokens, widths) for tokens in samples]

    def _id_shape(self, shape: Shape) -> Shape:
        if self.split is None and self.ngrams is None and self.output_mode == "int" and not self.output_sequence_length:
            return shape
        return (*shape[:1], self.output_sequence_length)

    def call(self, inputs: Any) -> Tensor:
        if self.output_mode in ("int", "one_hot"):
            return self._encoded(numbers_from(inputs, self._ids, self._id_shape(inputs.shape), "int32"))
        dtype = config.floatx() if self.output_mode == "tf_idf" else "int32"
        return numbers_from(inputs, self._vectors, (*inputs.shape[:1], self._depth), dtype)

    def _ids(self, texts: Strings) -> NDArray[np.int32]:
        ids = self._padded(self._tokenize(texts, self._table.has_other_capitals))
        return ids.reshape([ids.shape[1] if size is None else size for size in self._id_shape(texts.shape)])

    def _vectors(self, texts: Strings) -> NDArray[Any]:
        """The host makes them whole, so that their shape does not depend on the longest text."""
        samples = self._tokenize(texts, self._table.has_other_capitals)
        vectors = _by_length(lambda group: np.asarray(self._encoded(Tensor.of(self._padded(group)))), samples)
        return np.reshape(vectors, (*texts.shape[:1], self._depth))

    def _padded(self, samples: list[list[str]]) -> NDArray[np.int32]:
        self._require_vocabulary()
        length = self.output_sequence_length or max(map(len, samples), default=0)
        ids = np.full((len(samples), length), self._table.ids[self.mask_token], "int32")
        for row, tokens in zip(ids, samples, strict=True):
            row[: len(tokens)] = self._ids_of(tokens[:length])
        return ids


def _ngrams_of(tokens: list[str], widths: Sequence[int]) -> list[str]:
    return [" ".join(tokens[i : i + width]) for width in widths for i in range(len(tokens) - width + 1)]


def _class_of(sample: Sized) -> int:
    """Short samples share a class. In any other, the longest is less than twice as long as the shortest."""
    return (len(sample) // _SHORT).bit_length()


def _by_length(function: Callable[[list[_Sample]], Iterable[Any]], samples: list[_Sample]) -> list[Any]:
    """A result for each sample. An array pads all to its longest, so the function gets them grouped by length."""
    groups = defaultdict(list)
    for sample in samples:
        groups[_class_of(sample)].append(sample)
    results = {key: list(function(group)) for key, group in groups.items()}
    if any(len(results[key]) != len(group) for key, group in groups.items()):
        raise ValueError("The `standardize` and `split` of TextVectorization must give one result for each text.")
    pending = {key: iter(group) for key, group in results.items()}
    return [next(pending[_class_of(sample)]) for sample in samples]

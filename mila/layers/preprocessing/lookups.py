"""Layers that map single tokens to ids, or with `invert` back again."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, ops
from mila.graph import Tensor, TensorLike
from mila.graph.faults import require
from mila.graph.text import Spelled, Strings, numbers_from
from mila.layers.conversion import is_host_data
from mila.layers.preprocessing import AS_IN_KERAS
from mila.layers.preprocessing.adapting import Samples, batches, is_array
from mila.layers.preprocessing.fingerprints import Salt, bins, salt_of
from mila.layers.preprocessing.precision import exactly, integers, whole
from mila.layers.preprocessing.strings import StringLayer
from mila.layers.preprocessing.vocabulary import Vocabulary, VocabularyLayer
from mila.registry import marks

__all__ = ["IntegerLookup", "StringLookup"]

_MOST_OOV_INDICES = 1 << 20


class _Lookup(VocabularyLayer):
    salt: list[int] | None

    def adapt(self, data: Samples, steps: int | None = None) -> None:
        """Learns the vocabulary, most frequent token first, from an array or from `steps` batches."""
        parts = batches(data, steps, self._token_dtype)
        if is_array(data):  # Each token of a flat array is a document of its own.
            parts = (batch[:, None] if batch.ndim == 1 else batch for batch in parts)
        self._learn(parts)

    def _documents(self, batch: NDArray[Any]) -> Iterator[list[Any]]:
        tokens, length = self._tokens_of(batch.ravel()), max(batch.shape[-1], 1)
        return (tokens[start : start + length] for start in range(0, len(tokens), length))

    def _oov_slots(self, tokens: NDArray[Any]) -> NDArray[np.int64]:
        return bins(tokens, self.num_oov_indices, self.salt)


class StringLookup(_Lookup, StringLayer):
    """Maps strings to ids, or to `one_hot`, `multi_hot`, `count` or `tf_idf` vectors. With `invert`, the other way.

    Unknown strings are spread over `num_oov_indices` ids as by `Hashing`. More than one needs the `hashing` extra.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str = "[UNK]",
        vocabulary: Vocabulary | None = None,
        idf_weights: ArrayLike | None = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        salt: Salt = None,
        **kwargs: Any,
    ) -> None:
        kwargs.pop("oov_method", None)  # Keras saves it, but applies it to integers only.
        self.num_oov_indices = checks.integer(self, "num_oov_indices", num_oov_indices, least=0, most=_MOST_OOV_INDICES)
        self.mask_token, self.oov_token, self.invert = mask_token, oov_token, invert
        self.encoding, self.salt = encoding, salt_of(self, salt)
        super().__init__(
            max_tokens, output_mode, pad_to_max_tokens, vocabulary, idf_weights, sparse, name=name, **kwargs
        )

    def call(self, inputs: Any) -> Tensor | NDArray[np.str_] | Spelled:
        if not self.invert:
            return self._encoded(numbers_from(inputs, self._looked_up, inputs.shape, "int32"))
        is_traced = isinstance(inputs, Tensor) and inputs.trace is not None
        return Spelled(inputs, self._spelled) if is_traced else self._spelled(inputs)

    def _looked_up(self, strings: Strings) -> NDArray[np.int32]:
        ids = np.array(self._ids_of(self._tokens_of(strings.ravel())), "int32").reshape(strings.shape)
        if self.num_oov_indices > 1:
            is_unknown = ids == self._first_oov_id
            ids[is_unknown] += self._oov_slots(strings[is_unknown])
        return ids

    def _spelled(self, given: ArrayLike) -> NDArray[np.str_]:
        self._require_vocabulary()
        ids = exactly(self._owner, given, "int64")
        special, tokens = self._special_tokens(), self._table.tokens

        def token_at(index: int) -> object:
            if not 0 <= index < len(special) + len(tokens):
                return self.oov_token
            return special[index] if index < len(special) else tokens[index - len(special)]

        return np.array([str(token_at(index)) for index in ids.flat], str).reshape(ids.shape)[()]


class IntegerLookup(_Lookup):
    """Maps any integers to consecutive ids, or to `one_hot`, `multi_hot`, `count` or `tf_idf` vectors.

    Unknown integers are spread over `num_oov_indices` ids by their remainder, or with `oov_method="farmhash"` as by
    `Hashing`, which needs the `hashing` extra.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int = -1,
        vocabulary: Vocabulary | None = None,
        vocabulary_dtype: str = "int64",
        idf_weights: ArrayLike | None = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: Salt = None,
        **kwargs: Any,
    ) -> None:
        if salt is not None:
            checks.one_of("With a `salt`, IntegerLookup", "oov_method", oov_method, ["farmhash"])
        self.vocabulary_dtype = checks.one_of(self, "vocabulary_dtype", vocabulary_dtype, ["int64"])
        self.oov_method = checks.one_of(self, "oov_method", oov_method, ["floormod", "farmhash"])
        self.num_oov_indices = checks.integer(self, "num_oov_indices", num_oov_indices, least=0, most=_MOST_OOV_INDICES)
        self.mask_token, self.oov_token, self.invert, self.salt = mask_token, oov_token, invert, salt_of(self, salt)
        super().__init__(max_tokens, output_mode, pad_to_max_tokens, vocabulary, idf_weights, sparse, **kwargs)

    def _tokens_of(self, values: Iterable[Any]) -> list[int]:
        return list(integers(self._owner, values if hasattr(values, "__array__") else list(values)).tolist())

    def __call__(self, inputs: TensorLike, **kwargs: Any) -> Any:
        if is_host_data(inputs):
            inputs = Tensor.of(integers(self._owner, inputs))
        return super().__call__(inputs, **kwargs)

    def call(self, inputs: Tensor) -> Tensor:
        table = self._table
        if AS_IN_KERAS not in marks.of(self):
            inputs = whole(self._owner, inputs, np.inf if self.num_oov_indices > 1 else table.largest)
        x = ops.cast(inputs, "int64")
        if not table.tokens:
            # A model may be made first, so it fails only when it runs.
            require(x != x, f"{self._owner} has no vocabulary yet. Call `adapt` or `set_vocabulary` first.")
        if self.invert:
            return self._tokens_at(x)
        keys, ids = table.ascending
        position = ops.minimum(ops.searchsorted(keys, x), len(keys) - 1)
        known, found = ops.take(keys, position, axis=0) == x, ops.take(ids, position, axis=0)
        if not self.num_oov_indices:
            advice = "Add it, or set `num_oov_indices=1`."
            require(known, f"{self._owner} got <value>, which is not in the vocabulary. {advice}", x)
            return self._encoded(found)
        hashes = self.oov_method == "farmhash" and self.num_oov_indices > 1
        slots = ops.numpy_function(self._oov_slots, x) if hashes else x % self.num_oov_indices
        return self._encoded(ops.where(known, found, ops.cast(slots, "int32") + self._first_oov_id))

    def _tokens_at(self, ids: Tensor) -> Tensor:
        tokens, places = self._table.integers, ids - len(self._special_tokens())
        known = (places >= 0) & (places < len(tokens))
        found = ops.where(known, ops.take(tokens, ops.where(known, places, 0), axis=0), self.oov_token)
        return found if self.mask_token is None else ops.where(ids == 0, self.mask_token, found)

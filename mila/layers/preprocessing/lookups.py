"""Layers that map single tokens to ids, or with `invert` back again."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mila import checks, ops
from mila.graph.operators import Operators
from mila.graph.tensor import Tensor
from mila.graph.trace import assume
from mila.layers import tf_data
from mila.layers.preprocessing.adapting import batches, is_array
from mila.layers.preprocessing.encoding import in_range
from mila.layers.preprocessing.strings import StringLayer
from mila.layers.preprocessing.vocabulary import VocabularyLayer


class _Lookup(VocabularyLayer):
    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learns the vocabulary, most frequent token first, from an array or from `steps` batches."""
        self._learn(self._documents(data, steps))

    def _documents(self, data: Any, steps: int | None) -> Iterator[list[Any]]:
        for batch in batches(data, steps, object):
            length = 1 if batch.ndim == 1 and is_array(data) else batch.shape[-1]
            tokens = self._tokens_of(batch.ravel())
            yield from (tokens[start : start + length] for start in range(0, len(tokens), length))


class StringLookup(_Lookup, StringLayer):
    """Maps strings to ids, or to `one_hot`, `multi_hot`, `count` or `tf_idf` vectors.

    It runs on the host, so call it on the data before a model sees it.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        salt: Any = None,
        **kwargs: Any,
    ) -> None:
        checks.unsupported(self, salt=salt)
        kwargs.pop("oov_method", None)  # Keras saves it, but applies it to integers only.
        self.num_oov_indices = checks.one_of(self, "num_oov_indices", num_oov_indices, (0, 1))
        self.mask_token, self.oov_token, self.invert, self.encoding, self.salt = (
            mask_token,
            oov_token,
            invert,
            encoding,
            salt,
        )
        super().__init__(
            max_tokens, output_mode, pad_to_max_tokens, vocabulary, idf_weights, sparse, name=name, **kwargs
        )

    def call(self, inputs: Any) -> Any:
        if self.invert:
            ids, tokens = np.asarray(inputs).astype(int), np.array([*self.get_vocabulary(), self.oov_token])
            return tokens[np.where((ids >= 0) & (ids < len(tokens)), ids, -1)]
        strings = np.asarray(inputs, object)
        ids = np.array(self._ids_of(self._tokens_of(strings.ravel())), "int32").reshape(strings.shape)
        return self._encoded(ops.convert_to_tensor(ids))


class IntegerLookup(_Lookup):
    """Maps any integers to consecutive ids, or to `one_hot`, `multi_hot`, `count` or `tf_idf` vectors."""

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: Any = None,
        **kwargs: Any,
    ) -> None:
        checks.unsupported(self, salt=salt)
        self.vocabulary_dtype = checks.one_of(self, "vocabulary_dtype", vocabulary_dtype, ["int64"])
        self.oov_method = checks.one_of(self, "oov_method", oov_method, ["floormod"])
        self.num_oov_indices = checks.integer(self, "num_oov_indices", num_oov_indices, least=0)
        self.mask_token, self.oov_token, self.invert, self.salt = mask_token, oov_token, invert, salt
        super().__init__(max_tokens, output_mode, pad_to_max_tokens, vocabulary, idf_weights, sparse, **kwargs)

    def _tokens_of(self, values: Iterable[Any]) -> list[int]:
        numbers = [int(value) if isinstance(value, str) else value for value in values]
        if odd := [number for number in numbers if number % 1 != 0]:
            raise ValueError(f"{self._owner} takes integers, but got {odd[0]}. Round or fill such values first.")
        return [int(number) for number in numbers]

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        is_tensor = isinstance(inputs, Operators) or tf_data.is_stand_in(inputs)
        return super().__call__(inputs if is_tensor else _int64(inputs), **kwargs)

    def call(self, inputs: Tensor) -> Tensor:
        assume(self, "_table")
        x = ops.cast(inputs, "int64")
        if self.invert:
            tokens = _int64([*self.get_vocabulary(), self.oov_token])
            return ops.take(tokens, ops.where((x >= 0) & (x < len(tokens)), x, len(tokens) - 1), axis=0)
        keys, ids = zip(*sorted((self._table.ids or {self.oov_token: self._first_oov_id}).items()), strict=True)
        table = _int64(keys)
        position = _last_not_above(table, x)
        known, found = ops.take(table, position, axis=0) == x, ops.take(np.array(ids, "int32"), position, axis=0)
        if self.num_oov_indices and self._table.tokens:
            unknown = ops.cast(x % self.num_oov_indices, "int32") + self._first_oov_id
        else:
            cure = "Add it, or set `num_oov_indices=1`." if self._table.tokens else "Call `adapt` first."
            advice = f"This stands for a token that is not in the vocabulary. {cure}"
            found = found + in_range(ops.cast(known, "int32") - 1, 1, advice)
            unknown = found
        return self._encoded(ops.where(known, found, unknown))


def _int64(values: Any) -> Tensor:
    return ops.convert_to_tensor(np.asarray(values), "int64")


def _last_not_above(ascending: Tensor, x: Tensor) -> Tensor:
    """A binary search, unrolled."""
    position = ops.zeros(x.shape, "int32")
    for bit in reversed(range((len(ascending) - 1).bit_length())):
        further = ops.minimum(position + (1 << bit), len(ascending) - 1)
        position = ops.where(ops.take(ascending, further, axis=0) <= x, further, position)
    return position

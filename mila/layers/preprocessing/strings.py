"""The base of the layers that read strings, which no tensor can hold."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mila.graph import Tensor
from mila.graph.text import only_strings
from mila.layers.conversion import is_host_data
from mila.layers.preprocessing.vocabulary import VocabularyLayer


class StringLayer(VocabularyLayer):
    encoding: str
    reads_text = True
    _convert_input_args = False
    _token_dtype = object

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Tensor) and not self.invert:
            raise TypeError(f"{self._owner} takes strings, but got {inputs.dtype}. Convert numbers with `astype(str)`.")
        return super().__call__(np.asarray(inputs, object) if is_host_data(inputs) else inputs, **kwargs)

    def _tokens_of(self, values: Iterable[Any]) -> list[str]:
        items = np.asarray(values) if hasattr(values, "numpy") else values  # A tensor of another framework.
        strings = only_strings(self._owner, np.fromiter(items, object))
        return [string.decode(self.encoding) if isinstance(string, bytes) else str(string) for string in strings]

    def _ids_of(self, tokens: list[str]) -> list[int]:
        self._require_vocabulary()
        ids, unknown = self._table.ids, self._first_oov_id
        if not self.num_oov_indices and (missing := [token for token in tokens if token not in ids]):
            raise ValueError(
                f"{self._owner} has no {missing[0]!r} in its vocabulary. Add it, or set `num_oov_indices=1`."
            )
        return [ids.get(token, unknown) for token in tokens]

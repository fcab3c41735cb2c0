"""The base of the layers that read strings, which no tensor can hold."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mila.graph import Tensor
from mila.layers import tf_data
from mila.layers.preprocessing.vocabulary import VocabularyLayer
from mila.layers.symbolic import KerasTensor, Shape, infer


class StringLayer(VocabularyLayer):
    encoding: str
    _convert_input_args = False

    def __call__(self, inputs: ArrayLike | KerasTensor, **kwargs: Any) -> Any:
        if isinstance(inputs, KerasTensor) or tf_data.is_stand_in(inputs):
            return super().__call__(inputs, **kwargs)
        if isinstance(inputs, Tensor) and inputs.trace is not None:
            raise TypeError(
                f"{self._owner} works on strings, so it cannot run in a traced function. "
                "Apply it to the data first, as in `model.fit(layer(texts), labels)`."
            )
        self._require_vocabulary()
        return super().__call__(np.asarray(inputs, object), **kwargs)

    def _id_shape(self, shape: Shape) -> Shape:
        return shape

    def compute_output_spec(self, inputs: KerasTensor, **kwargs: Any) -> KerasTensor:
        if self.invert:
            return KerasTensor(inputs.shape, "string")
        encoded: KerasTensor = infer(self._encoded, (KerasTensor(self._id_shape(inputs.shape), "int32"),), {})
        return encoded

    def _tokens_of(self, values: Iterable[Any]) -> list[str]:
        strings = [value.decode(self.encoding) if isinstance(value, bytes) else value for value in values]
        for index, value in enumerate(strings):
            if not isinstance(value, str):
                raise TypeError(
                    f"{self._owner} takes strings, but item {index} is {value!r}. "
                    "Fill missing values, and convert numbers with `str`."
                )
        return [str(string) for string in strings]

    def _ids_of(self, tokens: list[str]) -> list[int]:
        ids, unknown = self._table.ids, self._first_oov_id
        if not self.num_oov_indices and (missing := [token for token in tokens if token not in ids]):
            raise ValueError(
                f"{self._owner} has no {missing[0]!r} in its vocabulary. Add it, or set `num_oov_indices=1`."
            )
        return [ids.get(token, unknown) for token in tokens]

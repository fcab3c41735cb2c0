"""Layers that give strings and integers ids without a vocabulary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor
from mila.graph.text import Strings, as_array, is_text, numbers_from, only_strings
from mila.layers.conversion import is_host_data
from mila.layers.layer import Layer
from mila.layers.preprocessing import AS_IN_KERAS
from mila.layers.preprocessing.encoding import LONGEST_VECTOR, encode, output_mode_of
from mila.layers.preprocessing.fingerprints import Salt, bins, crossed_bins, fingerprints, salt_of, spelled
from mila.layers.preprocessing.precision import integers, whole
from mila.registry import marks

__all__ = ["HashedCrossing", "Hashing"]


class _Hasher(Layer):
    reads_text = True
    _convert_input_args = False

    def __init__(self, num_bins: int, output_mode: str, sparse: bool, dtype: PolicyLike, **kwargs: Any) -> None:
        super().__init__(dtype="int64" if dtype is None and output_mode == "int" else dtype, **kwargs)
        checks.unsupported(self, sparse=sparse)
        most = LONGEST_VECTOR
        if output_mode == "int":
            most = np.iinfo(checks.one_of(self, "dtype", self.compute_dtype, ("int32", "int64"))).max
        self.num_bins = checks.integer(self, "num_bins", num_bins, most=most)
        self.output_mode, self.sparse = output_mode, sparse

    def _keys(self, given: Any) -> Any:
        """Host data as an array of strings, or as a tensor that keeps all 64 bits."""
        if not is_host_data(given):
            return given
        if is_text(array := as_array(given)):
            return array
        is_taken = array.dtype == bool or (array.dtype.kind == "f" and AS_IN_KERAS in marks.of(self))
        return Tensor.of(array if is_taken else integers(self._owner, array))

    def _integers(self, keys: Any) -> Tensor:
        x = ops.convert_to_tensor(keys)
        return ops.cast(x, "int64") if AS_IN_KERAS in marks.of(self) else whole(self._owner, x, np.inf)

    def _encoded(self, ids: Tensor) -> Tensor:
        if self.output_mode == "int":
            return ops.cast(ids, self.compute_dtype)
        return encode(ops.cast(ids, "int32"), self.output_mode, self.num_bins, self.compute_dtype)


class Hashing(_Hasher):
    """Hashes strings or integers to ids below `num_bins`, or to `one_hot`, `multi_hot` or `count` vectors.

    The id 0 is kept for `mask_value`, if there is one. The hash is FarmHash, or with a `salt` SipHash. It needs the
    `hashing` extra.
    """

    def __init__(
        self,
        num_bins: int,
        mask_value: str | bytes | int | None = None,
        salt: Salt = None,
        output_mode: str = "int",
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        output_mode = output_mode_of(self, output_mode, "int")
        super().__init__(num_bins, output_mode, sparse, kwargs.pop("dtype", None), **kwargs)
        self.mask_value, self.salt = mask_value, salt_of(self, salt)

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        return super().__call__(self._keys(inputs), **kwargs)

    def call(self, inputs: Any) -> Tensor:
        if self.mask_value is not None and is_text(self.mask_value) != is_text(inputs):
            raise TypeError(
                f"{self._owner} has mask_value={self.mask_value!r}, which its inputs of dtype {inputs.dtype} cannot "
                "equal. Give a string for strings, and an integer for integers."
            )
        if is_text(inputs):
            return self._encoded(numbers_from(only_strings(self._owner, inputs), self._ids, inputs.shape, "int64"))
        keys = inputs if inputs.dtype == "bool" else self._integers(inputs)
        return self._encoded(ops.numpy_function(self._ids, keys, "int64"))

    def _ids(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        if self.mask_value is None or self.num_bins == 1:
            return bins(keys, self.num_bins, self.salt)
        if isinstance(self.mask_value, str | bytes):
            mask = spelled(self.mask_value)
            is_masked = np.reshape([spelled(key) == mask for key in keys.flat], keys.shape)
        else:
            is_masked = keys == self.mask_value
        return np.where(is_masked, 0, 1 + bins(keys, self.num_bins - 1, self.salt))


class HashedCrossing(_Hasher):
    """Hashes a list of features, each of strings or of integers, to one id for their combination, or to its `one_hot`.

    Strings need the `hashing` extra.
    """

    def __init__(
        self,
        num_bins: int,
        output_mode: str = "int",
        sparse: bool = False,
        name: str | None = None,
        dtype: PolicyLike = None,
        **kwargs: Any,
    ) -> None:
        output_mode = checks.one_of(self, "output_mode", output_mode, ("int", "one_hot"))
        super().__init__(num_bins, output_mode, sparse, dtype, name=name, **kwargs)

    def __call__(self, inputs: Sequence[Any], **kwargs: Any) -> Any:
        if not isinstance(inputs, list | tuple) or len(inputs) < 2:
            raise ValueError(f"{self._owner} takes a list of at least two features, but got {inputs!r:.80}.")
        return super().__call__([self._keys(feature) for feature in inputs], **kwargs)

    def call(self, inputs: Sequence[Any]) -> Tensor:
        if any(x.shape != inputs[0].shape for x in inputs):
            raise ValueError(f"{self._owner} takes features of one shape, but got {[x.shape for x in inputs]}.")
        return self._encoded(ops.numpy_function(self._ids, list(map(self._column, inputs)), "int64"))

    def _column(self, x: Any) -> Tensor:
        if is_text(x):
            return numbers_from(only_strings(self._owner, x), _signed_fingerprints, x.shape, "int64")
        return self._integers(x)

    def _ids(self, *columns: NDArray[Any]) -> NDArray[np.int64]:
        return crossed_bins(columns, self.num_bins)


def _signed_fingerprints(strings: Strings) -> NDArray[np.int64]:
    return fingerprints(strings).view("int64")

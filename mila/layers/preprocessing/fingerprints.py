"""TensorFlow's hashes of strings and integers, computed on the host."""

import struct
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import extras

Salt: TypeAlias = int | Sequence[int] | None

_CROSS_KEY = 0xDECAFCAFFE
_MULTIPLIER = 0xC6A4A7935BD1E995


def salt_of(layer: object, salt: Salt) -> list[int] | None:
    """The two halves of SipHash's key."""
    if salt is None:
        return None
    halves = list(salt) if isinstance(salt, Sequence) else [salt, salt]
    if len(halves) != 2 or not all(isinstance(half, Integral) and -(2**63) <= int(half) < 2**64 for half in halves):
        raise ValueError(f"{type(layer).__name__} needs `salt` to be one or two 64-bit integers, but got {salt=}.")
    return [int(half) for half in halves]


def spelled(key: str | bytes | int) -> bytes:
    """What is hashed: a string's UTF-8, an integer's digits, or `true` or `false`."""
    if isinstance(key, bytes):
        return key
    return key.encode(errors="surrogatepass") if isinstance(key, str) else str(key).lower().encode()


def fingerprints(keys: NDArray[Any], salt: list[int] | None = None) -> NDArray[np.uint64]:
    """FarmHash's fingerprint of each key, or with a salt its SipHash-2-4."""
    words = map(spelled, keys.ravel().tolist())
    if salt is None:
        hashes = list(map(extras.require("farmhash", "hashing").fingerprint64, words))
    else:
        siphash = extras.require("siphash24", "hashing").siphash24
        secret = struct.pack("<QQ", *(half % 2**64 for half in salt))
        hashes = [siphash(word, key=secret).intdigest() % 2**64 for word in words]
    return np.array(hashes, "uint64").reshape(keys.shape)


def bins(keys: NDArray[Any], count: int, salt: list[int] | None) -> NDArray[np.int64]:
    return np.asarray(fingerprints(keys, salt) % np.uint64(count), "int64")


def crossed_bins(columns: Sequence[NDArray[Any]], count: int) -> NDArray[np.int64]:
    """One bin for the integers that the columns have in each place. Products wrap around at 64 bits."""
    hashes = np.full(columns[0].size, _CROSS_KEY, "uint64")
    for column in columns:
        scrambled = _mixed(column.ravel().astype("uint64") * _MULTIPLIER) * _MULTIPLIER
        hashes = _mixed(_mixed((hashes ^ _MULTIPLIER ^ scrambled) * _MULTIPLIER) * _MULTIPLIER)
    return np.asarray(hashes % np.uint64(count), "int64").reshape(columns[0].shape)


def _mixed(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return x ^ (x >> np.uint64(47))

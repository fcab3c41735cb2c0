"""Mapping a file of token ids. Raw values carry no dtype, so a sample must bear out the default."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_SAMPLE_BYTES = 1 << 14
_MOST_IDS = 1 << 20
_LLMC_HEADER_BYTES = 1024
_LLMC_DTYPES = {20240520: "<u2", 20240801: "<u4"}
"""By the first int32 of the header. The third counts the tokens."""
_OTHER_FORMATS = {
    "a zip archive, such as .npz or .pt": rb"PK\x03\x04",
    "compressed": rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "a pickle": rb"\x80[\x04\x05]\x95.{5}\0\0\0|\x80[\x02\x03](\]q\0|cnumpy|\x8a\x0al\xfc)",
    "an HDF5 file": rb"\x89HDF",
    "a table of Arrow or Parquet": rb"ARROW1|PAR1|\xff\xff\xff\xff..\0\0\x10\0\0\0",
    "a safetensors file": rb'.{4}\0\0\0\0\{"',
}


def mapped(path: Path, dtype: DTypeLike | None) -> NDArray[Any]:
    try:
        return _mapped(path, dtype)
    except ValueError as error:
        raise ValueError(
            f"TokenDataset cannot read '{path}': {error}. Write the ids with `numpy.save`, or with `tofile` as "
            f"{np.dtype(dtype or 'uint16')}. For raw values of any other kind, pass their `dtype`."
        ) from None


def _mapped(path: Path, dtype: DTypeLike | None) -> NDArray[Any]:
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(np.lib.format.MAGIC_PREFIX) or path.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(path, "r")
    if stated := _LLMC_DTYPES.get(int.from_bytes(head[:4], "little")):
        return np.memmap(path, stated, "r", _LLMC_HEADER_BYTES, int.from_bytes(head[8:12], "little"))
    for name, signature in _OTHER_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"it is {name}")
    if dtype is None and (kind := _other_kind(np.memmap(path, "uint8", "r"))):
        raise ValueError(f"it seems to hold {kind}. If it does not, pass dtype='uint16'")
    return np.memmap(path, dtype or "uint16", "r")


def _other_kind(content: NDArray[np.uint8]) -> str | None:
    """What the bytes are, judging by their start, middle and end, if they are no uint16 ids."""
    octets = content[: len(content) // 8 * 8].reshape(-1, 8)
    rows = _SAMPLE_BYTES // 8
    sample = np.concatenate([octets[:rows], octets[len(octets) // 2 :][:rows], octets[-rows:]]).ravel()
    if not sample.any():
        return None
    if bytes(sample[:2]) == b"\xff\xfe" or not re.search(rb"[\0-\x08\x0e-\x1f]", sample.tobytes()):
        return "text, which a tokenizer must first turn into ids"
    ids = sample.view("<u2")
    if ids.max() < 32 and ids[::2].any() and ids[1::2].any():
        return None  # A pair from so small a vocabulary looks like one wide id.
    for wide in map(np.dtype, ("<i8", "<i4", "<f8", "<f4", ">i8", ">i4")):
        with np.errstate(invalid="ignore"):
            values = sample.view(wide)
            if (abs(values) < _MOST_IDS).all() and (values % 1 == 0).all():
                return f"{wide} values"
    if sample.max() < 128 and np.isin(sample[::2], sample[1::2]).mean() > 0.9 and len(np.unique(sample[1::2])) > 1:
        return "uint8 values"
    return None

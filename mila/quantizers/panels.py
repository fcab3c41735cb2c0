"""Between a column of numbers in each row of an array, and the panels of `backend/contracts/quantized.py`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.backend.contracts.quantized import PANEL, Coding


def in_panels(values: NDArray[Any], fill: int = 0) -> NDArray[Any]:
    """(columns, n) -> (panels, n, PANEL)."""
    padded = np.pad(values, [(0, -len(values) % PANEL), (0, 0)], constant_values=fill)
    return np.ascontiguousarray(padded.reshape(-1, PANEL, values.shape[1]).swapaxes(1, 2))


def from_panels(panels: NDArray[Any], columns: int) -> NDArray[Any]:
    return panels.swapaxes(1, 2).reshape(-1, panels.shape[1])[:columns]


def packed(codes: NDArray[np.uint8], coding: Coding) -> NDArray[np.uint8]:
    """(columns, depth) -> (panels, words, PANEL, 4). A run of columns gives the panels that hold it."""
    padded = np.pad(codes, [(0, 0), (0, coding.padded_depth - coding.depth)])
    numbers = padded.reshape(len(codes), -1, 32 // coding.bits)
    words = np.zeros(numbers.shape[:2], "<u4")
    for place, shift in enumerate(_shifts(coding.bits)):
        words |= numbers[..., place].astype("<u4") << shift
    return in_panels(words)[..., None].view("uint8")


def unpacked(panels: NDArray[np.uint8], coding: Coding) -> NDArray[np.uint8]:
    words = from_panels(panels.view("<u4")[..., 0], coding.columns)
    mask = (1 << coding.bits) - 1
    numbers = [(words >> shift).astype("uint8") & mask for shift in _shifts(coding.bits)]
    return np.stack(numbers, axis=-1).reshape(len(words), -1)[:, : coding.depth]


def _shifts(bits: int) -> list[int]:
    """Where each code of a word starts. Neighbours lie in its two halves."""
    return [place // 2 * bits + place % 2 * 16 for place in range(32 // bits)]

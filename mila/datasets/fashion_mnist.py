"""Fashion-MNIST: 70,000 pictures of ten kinds of clothing, by Zalando Research."""

import gzip
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.datasets.sources import Split, fetch

__all__ = ["load_data"]


def _read(name: str, header: int) -> NDArray[Any]:
    with gzip.open(fetch(name, folder="datasets/fashion-mnist")) as file:
        return np.frombuffer(file.read(), "uint8", offset=header).copy()


def _split(part: str) -> Split:
    return _read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28), _read(f"{part}-labels-idx1-ubyte.gz", 8)


def load_data() -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)`: uint8 images of shape (28, 28), and labels below 10."""
    return _split("train"), _split("t10k")

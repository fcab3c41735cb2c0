"""MNIST: 70,000 handwritten digits, by Yann LeCun, Corinna Cortes and Christopher Burges."""

import numpy as np

from mila.datasets.sources import Split, fetch

__all__ = ["load_data"]


def load_data(path: str = "mnist.npz") -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)`: uint8 images of shape (28, 28), and their digits."""
    with np.load(fetch("mnist.npz", path)) as arrays:
        return (arrays["x_train"], arrays["y_train"]), (arrays["x_test"], arrays["y_test"])

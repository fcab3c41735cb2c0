"""CIFAR-10: 60,000 small photographs in ten classes, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from mila.datasets.cifar import read_splits
from mila.datasets.sources import Split

__all__ = ["load_data"]


def load_data() -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)`: uint8 images of shape (32, 32, 3), and a column of labels.

    If `config.image_data_format()` is "channels_first", they have the shape (3, 32, 32).
    """
    train = [f"data_batch_{number}" for number in range(1, 6)]
    return read_splits("cifar-10-python.tar.gz", train, ["test_batch"], "labels", "uint8")

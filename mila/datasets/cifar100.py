"""CIFAR-100: 60,000 small photographs in 100 classes, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from mila import checks
from mila.datasets.cifar import read_splits
from mila.datasets.sources import Split

__all__ = ["load_data"]


def load_data(label_mode: str = "fine") -> tuple[Split, Split]:
    """Like `cifar10.load_data`, with labels for the 100 `"fine"` classes or for their 20 `"coarse"` groups."""
    checks.one_of("cifar100.load_data", "label_mode", label_mode, ("fine", "coarse"))
    return read_splits("cifar-100-python.tar.gz", ["train"], ["test"], f"{label_mode}_labels", "int64")

"""Small public datasets, downloaded on first use with the `datasets` extra."""

from mila.datasets import california_housing, cifar10, cifar100, fashion_mnist, imdb, mnist, reuters

__all__ = ["california_housing", "cifar10", "cifar100", "fashion_mnist", "imdb", "mnist", "reuters"]

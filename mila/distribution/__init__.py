"""Training on several processes, GPUs and machines."""

from mila.distribution.data_parallel import DataParallel, distribution, rank, set_distribution, size

__all__ = ["DataParallel", "distribution", "rank", "set_distribution", "size"]

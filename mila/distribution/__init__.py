"""Training on several processes, GPUs and machines."""

from mila.distribution.data_parallel import DataParallel, distribution, rank, set_distribution, size
from mila.graph.sharing import own_rows, total

__all__ = ["DataParallel", "distribution", "own_rows", "rank", "set_distribution", "size", "total"]

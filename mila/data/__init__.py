"""From data as people have it to batches. `mila.utils` gives the public names."""

from mila.data.packing import pack_x_y_sample_weight, unpack_x_y_sample_weight
from mila.data.py_dataset import PyDataset
from mila.data.tokens import TokenDataset

__all__ = ["PyDataset", "TokenDataset", "pack_x_y_sample_weight", "unpack_x_y_sample_weight"]

"""The older name of `mila.utils.pad_sequences`."""

from mila.utils import pad_sequences

__all__ = ["pad_sequences"]

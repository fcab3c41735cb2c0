"""Windows over a series, cut as they are read."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mila import checks
from mila.data.checksums import sampled_rows
from mila.data.dataset import Dataset, indexed
from mila.data.pipeline.pending import Indexed
from mila.data.pipeline.specs import spec_of


def timeseries_dataset_from_array(
    data: ArrayLike,
    targets: ArrayLike | None,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
) -> Dataset:
    """Batches of windows over `data`. The window that starts at step `i` comes with `targets[i]`, if there are any.

    Windows start `sequence_stride` steps apart, and take every `sampling_rate`-th step.
    """
    who = "timeseries_dataset_from_array"
    offsets = np.arange(checks.integer(who, "sequence_length", sequence_length))
    offsets *= checks.integer(who, "sampling_rate", sampling_rate)
    data = np.asarray(data)
    targets = None if targets is None else np.asarray(targets)
    start = checks.integer(who, "start_index", start_index or 0, least=0)
    end = len(data) if end_index is None else checks.integer(who, "end_index", end_index)
    stop = min(end - offsets[-1], len(data if targets is None else targets))
    starts = np.arange(start, stop, checks.integer(who, "sequence_stride", sequence_stride))
    if end > len(data) or not len(starts):
        raise ValueError(
            f"{who} cannot fit windows of {offsets[-1] + 1} steps into [{start}:{end}] of {len(data)} steps."
        )

    def load(indices: Any) -> Any:
        windows = data[starts[indices, None] + offsets]
        return windows if targets is None else (windows, targets.take(starts[indices], axis=0))

    dataset = indexed(Indexed(load), len(starts), lambda: spec_of(load(0)), lambda: load(sampled_rows(len(starts))))
    dataset = dataset.shuffle(len(starts), seed) if shuffle else dataset
    return dataset if batch_size is None else dataset.batch(batch_size)

"""The archive format of CIFAR-10 and CIFAR-100."""

import pickle
import tarfile
from pathlib import PurePosixPath

import numpy as np

from mila import config
from mila.datasets.sources import Split, fetch


def read_splits(archive: str, train: list[str], test: list[str], labels: str, dtype: str) -> tuple[Split, Split]:
    """Joins the named batches, reading the archive once and without unpacking it."""
    batches = {}
    with tarfile.open(fetch(archive)) as members:
        for member in members:
            name = PurePosixPath(member.name).name
            if name in train + test and (file := members.extractfile(member)):
                batches[name] = pickle.load(file, encoding="bytes")

    def split(names: list[str]) -> Split:
        planes = np.concatenate([batches[name][b"data"] for name in names]).reshape(-1, 3, 32, 32)
        classes = np.concatenate([batches[name][labels.encode()] for name in names])
        images = planes if config.image_data_format() == "channels_first" else planes.transpose(0, 2, 3, 1)
        return np.ascontiguousarray(images), classes.astype(dtype)[:, None]

    return split(train), split(test)

"""50,000 film reviews from IMDB, labelled positive or negative, by Andrew Maas and others."""

import numpy as np

from mila.datasets.ranked_words import limited, shuffled, word_index
from mila.datasets.sources import Split, fetch

__all__ = ["get_word_index", "load_data"]


def load_data(
    path: str = "imdb.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    seed: int = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
) -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)`. A review is `start_char`, then each word's rank plus `index_from`.

    Ids outside `[skip_top, num_words)` become `oov_char`. Only reviews shorter than `maxlen` are kept.
    """
    with np.load(fetch("imdb.npz", path), allow_pickle=True) as arrays:
        stored = [(arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "test")]
    rng = np.random.RandomState(seed)
    parts = [shuffled(part, rng, maxlen, start_char, index_from) for part in stored]
    train, test = limited(parts, num_words, skip_top, oov_char)
    return train, test


def get_word_index(path: str = "imdb_word_index.json") -> dict[str, int]:
    """Each word's rank by frequency, from 1."""
    return word_index("imdb_word_index.json", path)

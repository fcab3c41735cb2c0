"""50,000 film reviews from IMDB, labelled positive or negative, by Andrew Maas and others."""

import json
from pathlib import Path

import numpy as np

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
    rng, start = np.random.RandomState(seed), [] if start_char is None else [start_char]
    parts = []
    with np.load(fetch("imdb.npz", path), allow_pickle=True) as arrays:
        for part in ("train", "test"):
            reviews, labels = arrays[f"x_{part}"], arrays[f"y_{part}"]
            order = [i for i in rng.permutation(len(labels)) if not maxlen or len(start) + len(reviews[i]) < maxlen]
            if not order:
                raise ValueError(f"No review is shorter than {maxlen=}. Raise it, or cut them with `pad_sequences`.")
            parts.append(([start + [rank + index_from for rank in reviews[i]] for i in order], labels[order]))
    known = range(skip_top, num_words or max(max(review) for reviews, _ in parts for review in reviews))

    def limited(review: list[int]) -> list[int | None]:
        return [word if word in known else oov_char for word in review if oov_char is not None or word in known]

    train, test = ((np.fromiter(map(limited, reviews), object), labels) for reviews, labels in parts)
    return train, test


def get_word_index(path: str = "imdb_word_index.json") -> dict[str, int]:
    """Each word's rank by frequency, from 1."""
    ranks: dict[str, int] = json.loads(Path(fetch("imdb_word_index.json", path)).read_bytes())
    return ranks

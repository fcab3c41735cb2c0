"""11,228 news stories from Reuters, each labelled with one of 46 topics."""

import numpy as np

from mila import checks
from mila.datasets.ranked_words import limited, shuffled, word_index
from mila.datasets.sources import Split, fetch

__all__ = ["get_label_names", "get_word_index", "load_data"]

_TOPICS = """cocoa grain veg-oil earn acq wheat copper housing money-supply coffee sugar trade reserves ship cotton
    carcass crude nat-gas cpi money-fx interest gnp meal-feed alum oilseed gold tin strategic-metal livestock retail ipi
    iron-steel rubber heat jobs lei bop zinc orange pet-chem dlr gas silver wpi hog lead"""


def load_data(
    path: str = "reuters.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    test_split: float = 0.2,
    seed: int = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
) -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)`, with the ids of `imdb.load_data`. `test_split` is the share held out."""
    kept = 1 - checks.number("reuters.load_data", "test_split", test_split, "[0, 1]")
    with np.load(fetch("reuters.npz", path), allow_pickle=True) as arrays:
        texts = shuffled((arrays["x"], arrays["y"]), np.random.RandomState(seed), maxlen, start_char, index_from)
    [(x, y)] = limited([texts], num_words, skip_top, oov_char)
    cut = int(len(x) * kept)
    return (x[:cut], y[:cut]), (x[cut:], y[cut:])


def get_word_index(path: str = "reuters_word_index.json") -> dict[str, int]:
    """Each word's rank by frequency, from 1."""
    return word_index("reuters_word_index.json", path)


def get_label_names() -> tuple[str, ...]:
    """The topics, in the order of their labels."""
    return tuple(_TOPICS.split())

"""What IMDB and Reuters share: texts in which each word is its rank by frequency."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila.datasets.sources import Split, fetch

Texts: TypeAlias = tuple[list[list[int]], NDArray[Any]]
"""With their labels."""


def shuffled(
    stored: Split, rng: np.random.RandomState, maxlen: int | None, start_char: int | None, shift: int
) -> Texts:
    texts, labels = stored
    start = [] if start_char is None else [start_char]
    order = [i for i in rng.permutation(len(labels)) if not maxlen or len(start) + len(texts[i]) < maxlen]
    if not order:
        raise ValueError(f"No text is shorter than {maxlen=}. Raise it, or cut them with `pad_sequences`.")
    return [start + [rank + shift for rank in texts[i]] for i in order], labels[order]


def limited(parts: Sequence[Texts], num_words: int | None, skip_top: int, oov_char: int | None) -> list[Split]:
    known = range(skip_top, num_words or max(max(text) for texts, _ in parts for text in texts))

    def ids(text: list[int]) -> list[int]:
        if oov_char is None:
            return [word for word in text if word in known]
        return [word if word in known else oov_char for word in text]

    return [(np.fromiter(map(ids, texts), object), labels) for texts, labels in parts]


def word_index(name: str, saved_as: str) -> dict[str, int]:
    ranks: dict[str, int] = json.loads(Path(fetch(name, saved_as)).read_bytes())
    return ranks

"""The score that `save_best_only` notes in a file, so that a later run knows what it would replace."""

import weakref
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass

from mila.ambient import setting


@dataclass(frozen=True)
class Score:
    monitor: str
    rises: bool
    value: float
    data: int | None = None
    """A checksum of the first row that it was measured on."""

    def is_like(self, other: "Score") -> bool:
        return (self.monitor, self.rises) == (other.monitor, other.rises)

    def beats(self, other: "Score") -> bool:
        return self.value > other.value if self.rises else self.value < other.value


ancestry: weakref.WeakKeyDictionary[object, Score] = weakref.WeakKeyDictionary()
"""The score in the last file with one that each model was loaded from or saved to."""

being_saved: ContextVar[Score | None] = ContextVar("the score of the model that is being saved", default=None)


def noting(score: Score | None) -> AbstractContextManager[None]:
    """Files that are saved in the block hold this score, also through a user's own `save`."""
    return setting(being_saved, score)

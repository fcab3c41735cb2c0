"""What `save_best_only` does about a file that an earlier run left at its path."""

import itertools
import shutil
from pathlib import Path

from mila.saving import reading
from mila.saving.scores import Score


class EarlierFile:
    """A run that goes on from it leaves it in place until it does better. Any other run keeps it under another name."""

    def __init__(self, path: Path, resumes: bool, ancestor: Score | None) -> None:
        """`resumes` says that the run began past epoch 0, and `ancestor` is the score that its model descends from."""
        self._path, self._resumes, self._ancestor = path, resumes, ancestor
        self.score = reading.read_score(path) if path.is_file() else None
        self._is_at_stake = self.score is not None or (resumes and path.is_file())
        self._aside: Path | None = None

    def stays(self, score: Score) -> bool:
        """Whether this run goes on from the file, and has not yet done better."""
        if not self._is_at_stake or self.score is None or not self.score.is_like(score):
            return False
        continues = self._resumes or (self.score == self._ancestor and self.score.data == score.data)
        return continues and not score.beats(self.score)

    def make_way(self, score: Score) -> Path | None:
        """Precedes each save. Returns where the file is kept, if that is news."""
        was_at_stake, self._is_at_stake = self._is_at_stake, False
        if not was_at_stake or self._is_matched_by(score):
            return None
        self._aside = next(path for path in map(self._other_name, itertools.count(1)) if not path.exists())
        shutil.copy2(self._path, self._aside)
        return self._aside

    def discard_if_matched(self, score: Score) -> None:
        """Follows each save."""
        if self._aside is not None and self._is_matched_by(score):
            self._aside.unlink(missing_ok=True)
            self._aside = None

    def _is_matched_by(self, score: Score) -> bool:
        return self.score is not None and self.score.is_like(score) and not self.score.beats(score)

    def _other_name(self, number: int) -> Path:
        suffix = ".weights.h5" if self._path.name.endswith(".weights.h5") else self._path.suffix
        return self._path.with_name(f"{self._path.name.removesuffix(suffix)}.earlier-{number}{suffix}")

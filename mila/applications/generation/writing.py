"""From new ids to their text, as they come, up to a stop string."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeAlias

from mila.applications.preprocessors.tokenizer import Tokenizer

StopStrings: TypeAlias = str | Iterable[str] | None

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_HOPELESS = _INCOMPLETE * 64
"""So many bytes in a row are no character that is still to be completed."""


def checked_stop_strings(given: StopStrings) -> list[str]:
    if given is None:
        return []
    strings = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(string, str) and string for string in strings):
        raise ValueError(f"`stop_strings` must be a text or a list of texts, none empty, but got {given!r:.60}.")
    return strings


class Writing:
    """The text of one row, without stop tokens and special tokens. Each new id takes the same time.

    What an id stands for depends on those before it: a character may span several, and some tokenizers drop the space
    that begins a text. So ids are decoded behind the last ones that gave whole characters, at first the `prompt`'s.
    """

    def __init__(
        self, tokenizer: Tokenizer, stops: Collection[int], stop_strings: Sequence[str], prompt: Sequence[int] = ()
    ) -> None:
        self._decode, self._stops, self._stop_strings = tokenizer.decode, stops, stop_strings
        last = list(prompt[-1:])
        self._go_on_from([] if self._decode(last).endswith(_INCOMPLETE) else last)
        self._held = ""
        self.has_ended = False
        """Whether it has met a stop string."""

    def pieces(self, ids: Iterable[int]) -> Iterator[str]:
        """It asks for no id after a stop string."""
        for token in ids:
            if piece := self.add(token):
                yield piece
            if self.has_ended:
                return
        if rest := self._rest():
            yield rest

    def add(self, token: int) -> str:
        """The text that is certain now. Half a character waits, and so does what may begin a stop string."""
        if token in self._stops:
            return ""
        if not self._decode([token]) and (special := self._decode([token], skip_special_tokens=False)):
            self.has_ended = special in self._stop_strings
            return self._rest() if self.has_ended else ""
        self._open.append(token)
        text = self._decode(self._before + self._open)
        whole = text if text.endswith(_HOPELESS) else text.rstrip(_INCOMPLETE)
        new = whole[self._taken :]
        self._taken += len(new)
        if whole == text:
            self._go_on_from([] if text.endswith(_HOPELESS) else self._open)
        return self._released(new)

    def _go_on_from(self, ids: list[int]) -> None:
        self._before = ids
        self._open: list[int] = []
        """The ids since those, which may end in half a character."""
        self._taken = len(self._decode(ids))
        """How many characters of the text of both are dealt with."""

    def _rest(self) -> str:
        """All that still waits."""
        return self._released(self._decode(self._before + self._open)[self._taken :]) + self._held

    def _released(self, new: str) -> str:
        """Of the text that was held back and the `new`, what lies before any stop string, whole or begun."""
        text, stops = self._held + new, self._stop_strings
        if found := [place for stop in stops if (place := text.find(stop)) >= 0]:
            self.has_ended, self._held = True, ""
            return text[: min(found)]
        begun = (place for place in range(len(text)) if any(stop.startswith(text[place:]) for stop in stops))
        end = next(begun, len(text))
        self._held = text[end:]
        return text[:end]

"""From prompts as people give them to rows of ids, and from the continued rows back to the same form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mila import naming
from mila.applications.generation.writing import StopStrings, Writing, checked_stop_strings

if TYPE_CHECKING:
    from mila.applications.models.decoder import PretrainedDecoder

StopTokens: TypeAlias = int | str | Iterable[int | str] | None
"""Ids, or the texts of single tokens."""


class Prompts:
    """A text, a row of ids, a batch of either, or what `preprocess` gives, with the ids and texts that end a row."""

    def __init__(
        self, model: "PretrainedDecoder", prompt: Any, stop_tokens: StopTokens, stop_strings: StopStrings = None
    ) -> None:
        self._model, self._owner = model, naming.owner(model)
        self._is_array = hasattr(prompt, "__array__") or isinstance(prompt, Mapping)
        if isinstance(prompt, Mapping):
            prompt = _unpadded(prompt)
        elif self._is_array:
            prompt = np.asarray(prompt).tolist()
        is_sequence = isinstance(prompt, list | tuple) and len(prompt) > 0
        self.is_batch = is_sequence and (isinstance(prompt[0], str) or np.ndim(prompt[0]) > 0)
        self._given = list(prompt) if self.is_batch else [prompt]
        self.is_text = all(isinstance(item, str) for item in self._given)
        self.rows = [self._row(item) for item in self._given]
        self.starts = [self._start()] * len(self.rows) if model.encoder else self.rows
        """What the decoder continues. An encoder's prompts are no part of that, nor of the answer."""
        stops = model.stop_tokens if stop_tokens is None else stop_tokens
        self.stops = set(map(self._stop, [stops] if isinstance(stops, int | str | Integral) else stops))
        if stop_tokens is not None:
            self._checked(sorted(self.stops), "`stop_tokens`")
        self._stop_strings = checked_stop_strings(stop_strings)
        if self._stop_strings and model.tokenizer is None:
            raise ValueError(
                f"{self._owner} has no tokenizer for `stop_strings`. Set `tokenizer`, or use `stop_tokens`."
            )
        self._watched = [self._writing(start) for start in self.starts] if self._stop_strings else []
        """Each row's text, where that can end it."""

    def _encoded(self, text: str, **options: Any) -> list[int]:
        if self._model.tokenizer is None:
            raise ValueError(f"{self._owner} has no tokenizer for {text!r:.40}. Pass ids, or set `tokenizer`.")
        return list(self._model.tokenizer.encode(text, **options).ids)

    def _row(self, prompt: Any) -> list[int]:
        ids = np.asarray(self._encoded(prompt) if self.is_text else prompt)
        if ids.shape == (0,):
            return self._start()
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise ValueError(f"A prompt must be a text or a row of integer ids, all alike, but got {prompt!r:.60}.")
        return self._checked(ids.tolist())

    def _start(self) -> list[int]:
        if self._model.start_token is None:
            raise ValueError(f"A prompt is empty, and {self._owner} has no `start_token` to begin with.")
        return self._checked([self._model.start_token])

    def _stop(self, token: Any) -> int:
        ids = self._encoded(token, add_special_tokens=False) if isinstance(token, str) else [token]
        if len(ids) != 1 or not isinstance(ids[0], Integral):
            raise ValueError(f"Each of `stop_tokens` must be an id or the text of one token, but {token!r} is {ids}.")
        return int(ids[0])

    def _checked(self, ids: list[int], holder: str = "a prompt") -> list[int]:
        size = self._model.style.vocabulary_size or 0
        if outside := [token for token in ids if not 0 <= token < size]:
            raise ValueError(f"{self._owner} has ids in [0, {size}), but {holder} holds {outside[0]}.")
        return ids

    def _writing(self, start: list[int]) -> Writing:
        return Writing(self._model.tokenizer, self.stops, self._stop_strings, start)

    def ends(self, row: int, token: int) -> bool:
        """Whether a row ends with its next token. Each must be told once, in order."""
        if not self._watched:
            return token in self.stops
        self._watched[row].add(token)
        return token in self.stops or self._watched[row].has_ended

    def answer(self, continuations: Sequence[list[int]], strip_prompt: bool) -> Any:
        """In an array, a row that stopped early goes on with its last token."""
        rows: Any
        strip_prompt = strip_prompt or self._model.encoder is not None
        if self.is_text:
            texts = ("".join(self.pieces(new, row)) for row, new in enumerate(continuations))
            rows = [text if strip_prompt else given + text for given, text in zip(self._given, texts, strict=True)]
        else:
            rows = [new if strip_prompt else row + new for row, new in zip(self.rows, continuations, strict=True)]
            if self._is_array:
                longest = max(map(len, rows))
                rows = np.array([row + row[-1:] * (longest - len(row)) for row in rows], "int32")
        return rows if self.is_batch else rows[0]

    def pieces(self, continuation: Iterable[int], row: int = 0) -> Iterator[str]:
        """The text of a row as its ids come."""
        return self._writing(self.starts[row]).pieces(continuation)


def _unpadded(inputs: Mapping[str, Any]) -> list[list[int]]:
    ids = np.asarray(inputs.get("input_ids"))
    real = np.asarray(inputs.get("attention_mask", np.ones(ids.shape))) != 0
    if ids.ndim != 2 or real.shape != ids.shape:
        raise ValueError(f"A dict of prompts needs `input_ids` (B, T), and a mask like them, but has {list(inputs)}.")
    return [row[kept].tolist() for row, kept in zip(ids, real, strict=True)]

"""Whisper's way through a recording: window by window, each from the end of the last segment that was whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila import checks, naming
from mila.applications.generation.decoding import Decoding, Decodings
from mila.applications.generation.languages import CODES
from mila.applications.preprocessors.audio import Speech
from mila.applications.preprocessors.files import Files, json_object

if TYPE_CHECKING:
    from mila.applications.models.whisper import Whisper

_FRAMES_A_TICK = 2
"""Timestamps count the encoder's steps."""
_LEAST_MULTILINGUAL = 51865
"""Models of English alone have one token fewer."""


class Segment(NamedTuple):
    start: float
    end: float
    text: str


class _Span(NamedTuple):
    """A segment as the model wrote it, in frames."""

    start: int
    end: int
    tokens: list[int]


class Vocabulary:
    """The tokens that steer the decoder, and the rules for which may come next. All after `no_times` are timestamps."""

    def __init__(self, model: "Whisper", files: Files, start: int, language: str | None, task: str | None) -> None:
        owner = naming.owner(model)
        config = json_object(files, "config.json") | json_object(files, "generation_config.json")
        if model.tokenizer is None or not model.stop_tokens:
            raise ValueError(f"{owner} needs a tokenizer and an end token for text. Add its base model's files.")
        self._find, self._decode = model.tokenizer.token_to_id, model.tokenizer.decode
        self.start, self.end = start, model.stop_tokens[0]
        self.no_times = config.get("no_timestamps_token_id") or self._token("notimestamps")
        self._never = config.get("suppress_tokens") or []
        self._not_first = config.get("begin_suppress_tokens") or []
        self._latest_start = config.get("max_initial_timestamp_index")

        self.languages: list[int] = []
        self.language, self._task = None, None
        if config.get("is_multilingual", (model.style.vocabulary_size or 0) >= _LEAST_MULTILINGUAL):
            listed = config.get("lang_to_id") or {code: self._find(f"<|{code}|>") for code in CODES.values()}
            self.languages = sorted(filter(None, listed.values()))
            language = language or config.get("language")
            self.language = None if language is None else self._language(language)
            task = task or config.get("task") or "transcribe"
            self._task = self._token(checks.one_of("transcribe", "task", task, ("transcribe", "translate")))
        elif language not in (None, "en", "english", "English") or task not in (None, "transcribe"):
            raise ValueError(f"{owner} only transcribes English, so it takes no {language=} and {task=}.")

    def _token(self, name: str) -> int:
        if (found := self._find(f"<|{name}|>")) is None:
            raise ValueError(f"The checkpoint's tokenizer has no token <|{name}|>. Add its base model's files.")
        return int(found)

    def _language(self, name: str) -> int:
        code = str(name).strip("<|>").lower()
        if (found := self._find(f"<|{CODES.get(code, code)}|>")) not in self.languages:
            raise ValueError(f"The model does not know the language {name!r}. Give a name or a code, such as 'fr'.")
        return int(found)

    def opening(self, timestamps: bool, detected: int | None = None) -> list[int]:
        """What follows the start token."""
        language = self.language or detected
        if self.languages and language is None:
            raise ValueError("The model knows many languages. Say which this is, as with `language='en'`.")
        return [token for token in (language, self._task, None if timestamps else self.no_times) if token is not None]

    def choose(self, logits: NDArray[Any], written: Sequence[int], timestamps: bool) -> int:
        logits[self._never] = -np.inf
        if not written:
            logits[self._not_first] = -np.inf
        if timestamps:
            self._keep_times_in_order(logits, written)
        return int(logits.argmax())

    def _keep_times_in_order(self, logits: NDArray[Any], written: Sequence[int]) -> None:
        """Text lies between timestamps, which never go back. One comes when together they outweigh every word."""
        words, times = logits[: self.no_times + 1], logits[self.no_times + 1 :]
        words[self.no_times] = -np.inf
        ticks = [self.tick(token) for token in written]
        if not written:
            words[:] = -np.inf
            if self._latest_start is not None:
                times[self._latest_start + 1 :] = -np.inf
        elif ticks[-1] < 0:  # Within a segment.
            times[: max(ticks) + 1] = -np.inf
        elif len(ticks) > 1 and ticks[-2] < 0:  # One has ended. The next may start, or the window end.
            words[: self.end] = times[: ticks[-1]] = -np.inf
        else:  # One has started.
            times[:] = -np.inf
        if np.logaddexp.reduce(times) > words.max():
            words[:] = -np.inf

    def tick(self, token: int) -> int:
        """Negative for what is no timestamp."""
        return int(token - self.no_times - 1)

    def text(self, tokens: Iterable[int]) -> str:
        return str(self._decode([token for token in tokens if token < self.end])).strip()


@dataclass(frozen=True)
class Transcription:
    decodings: Decodings
    capacity: int
    """The decoder's context."""
    speech: Speech
    vocabulary: Vocabulary

    def of(self, samples: NDArray[np.float32], timestamps: bool) -> str | list[Segment]:
        spans = self._spans(samples, timestamps) if len(samples) else []
        text = self.vocabulary.text
        if not timestamps:
            return text(token for span in spans for token in span.tokens)

        def seconds(frame: int) -> float:
            return round(min(frame * self.speech.hop, len(samples)) / self.speech.rate, 2)

        segments = (Segment(seconds(span.start), seconds(span.end), text(span.tokens)) for span in spans)
        return [segment for segment in segments if segment.text]

    def _spans(self, samples: NDArray[np.float32], timestamps: bool) -> list[_Span]:
        features, size, vocabulary = self.speech.features(samples), self.speech.frames, self.vocabulary
        timestamps = timestamps or features.shape[1] > size  # They say where the next window starts.
        spans, start, language = [], 0, vocabulary.language
        while start < features.shape[1]:
            heard = features[None, :, start : start + size]
            frames = heard.shape[2]
            source = {"input_features": np.pad(heard, [(0, 0), (0, 0), (0, size - frames)])}
            with self.decodings.lent(1, self.capacity, source) as decoding:
                (logits,) = decoding.logits_after([[vocabulary.start]], source)
                if vocabulary.languages and language is None:
                    language = vocabulary.languages[logits[vocabulary.languages].argmax()]
                tokens = self._written(decoding, logits, vocabulary.opening(timestamps, language), timestamps)
            found, covered = self._split(tokens, frames) if timestamps else ([_Span(0, size, tokens)], size)
            spans += [_Span(start + span.start, start + span.end, span.tokens) for span in found]
            start += covered or frames
        return spans

    def _written(self, decoding: Decoding, logits: NDArray[Any], opening: list[int], timestamps: bool) -> list[int]:
        for token in opening:
            (logits,) = decoding.logits_with([token])
        written: list[int] = []
        while (token := self.vocabulary.choose(logits, written, timestamps)) != self.vocabulary.end:
            written.append(token)
            if 1 + len(opening) + len(written) >= self.capacity:
                break
            (logits,) = decoding.logits_with([token])
        return written

    def _split(self, tokens: list[int], frames: int) -> tuple[list[_Span], int]:
        """The spans of one window, and the frames that they cover. One that it cut short is left to the next."""
        times = [_FRAMES_A_TICK * self.vocabulary.tick(token) for token in tokens]
        cuts = [place for place, pair in enumerate(pairwise(times), 1) if min(pair) >= 0]  # Between two timestamps.
        if not cuts:
            return [_Span(0, max([0, *times]) or frames, tokens)], frames
        is_whole = times[-2] < 0 <= times[-1]
        ends = [*cuts, len(tokens)] if is_whole else cuts
        spans = [_Span(times[first], times[end - 1], tokens[first:end]) for first, end in pairwise([0, *ends])]
        return spans, frames if is_whole else spans[-1].end

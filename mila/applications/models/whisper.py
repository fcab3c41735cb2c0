"""Whisper."""

from collections.abc import Mapping
from typing import Any, NoReturn

from numpy.typing import NDArray

from mila.applications.generation.transcription import Transcription, Vocabulary
from mila.applications.models.seq2seq import Seq2Seq
from mila.applications.preprocessors import text
from mila.applications.preprocessors.audio import Speech, many_clips
from mila.applications.transformer.block import Sight
from mila.applications.transformer.inputs import Frames
from mila.graph import Tensor
from mila.layers import InputSpec
from mila.layers.language.cache import Cache
from mila.layers.symbolic import Shape


class Whisper(Seq2Seq):
    """From speech to text. It hears windows of 30 seconds, as `input_features` (B, mels, frames)."""

    _source_names = ("input_features",)
    _embeddings = Frames

    def _input_shape(self) -> Shape:
        return None, self.style.channels, 2 * (self.style.encoder_length or 0)

    def _memory(self, source: Mapping[str, Tensor]) -> tuple[Tensor, None]:
        return self.encoder(source["input_features"]), None

    def _sight_of(self, cache: Cache, source: Mapping[str, Tensor]) -> Sight:
        return Sight(cache.positions, cache=cache, memory=self._memory(source)[0] if source else None)

    def preprocess(self, audio: Any, sample_rate: int | None = None) -> dict[str, NDArray[Any]]:  # type: ignore[override]
        """The inputs for one clip or many, each a file or an array no longer than a window."""
        return {"input_features": Speech(self._files).batch(audio, sample_rate)}

    def transcribe(
        self,
        audio: Any,
        sample_rate: int | None = None,
        *,
        language: str | None = None,
        task: str | None = None,
        timestamps: bool = False,
    ) -> Any:
        """The text of a file or an array of any length, or a list of texts for a list of those. It decodes greedily.

        Arrays are at 16 kHz unless `sample_rate` says otherwise. The `language` is detected unless it is given, and
        `task="translate"` writes English. With `timestamps`, the answer is a list of `(start, end, text)`, in seconds.
        """
        self._require_generation()
        speech, vocabulary = Speech(self._files), Vocabulary(self, self._files, self._start(), language, task)
        transcription = Transcription(self._decodings, self.style.context_length or 0, speech, vocabulary)
        if (clips := many_clips(audio)) is None:
            return transcription.of(speech.samples(audio, sample_rate), timestamps)
        return [transcription.of(speech.samples(clip, sample_rate), timestamps) for clip in clips]

    def examples(  # type: ignore[override]
        self,
        audio: Any,
        targets: Any,
        sample_rate: int | None = None,
        *,
        language: str | None = None,
        task: str | None = None,
    ) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
        """The `x` and `y` with which `fit` teaches it each clip's text. A multilingual model needs the `language`."""
        vocabulary = Vocabulary(self, self._files, self._start(), language, task)
        opening, rows = vocabulary.opening(timestamps=False), []
        for encoding in text.encode(self.tokenizer, {}, targets, None):
            marked = zip(encoding.ids, encoding.special_tokens_mask, strict=True)
            words = [token for token, is_special in marked if not is_special]
            rows.append([*opening, *words, vocabulary.end])
        return self._teaching(self.preprocess(audio, sample_rate), rows)

    def _refuse_text(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(f"{self._owner} hears audio, and reads no text. Call `transcribe`.")

    _prompts = _encoded = _refuse_text

    def _input_signature(self) -> Any:
        return {
            "input_features": InputSpec("float32", self._input_shape(), name="input_features"),
            "decoder_input_ids": InputSpec("int32", (None, None), name="decoder_input_ids"),
        }

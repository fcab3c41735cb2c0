"""From texts to rows of ids."""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.applications.preprocessors import templates
from mila.applications.preprocessors.files import Files
from mila.applications.preprocessors.tokenizer import Tokenizer, describe

Encoding: TypeAlias = Any
"""A `tokenizers.Encoding`."""

_DESCRIBING = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_PASSED_ON = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
FILES = (*_DESCRIBING, "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", *_PASSED_ON, *templates.FILES)
_UNLIMITED = 2**31
"""transformers writes 1e30 for a length without a limit."""


class _Layout(NamedTuple):
    model_max_length: float | None
    truncation_side: str
    padding_side: str
    tokens: Mapping[str, str]


def _layout(files: Files) -> _Layout:
    return _read_layout(tuple((name, files[name]) for name in (*_DESCRIBING, "config.json") if name in files))


@lru_cache(maxsize=4)
def _read_layout(files: tuple[tuple[str, bytes], ...]) -> _Layout:
    """Cached, since these files may have tens of megabytes."""
    options = describe(dict(files)).options
    if options["model_max_length"] is not None:
        checks.number("tokenizer_config.json", "model_max_length", options["model_max_length"], "[1, inf]")
    tokens = {role: token for role, token in options.items() if role.endswith("_token") and isinstance(token, str)}
    return _Layout(options["model_max_length"], options["truncation_side"], options["padding_side"], tokens)


def special_tokens(files: Files) -> Mapping[str, str]:
    """By their roles, such as "eos_token"."""
    return _layout(files).tokens


def encode(
    tokenizer: Tokenizer, files: Files, texts: object, limit: int | None, max_length: int | None = None
) -> list[Encoding]:
    """One encoding for each text or pair, cut to `max_length`. `limit` is the number of the model's positions."""
    rows, layout = rows_of(texts), _layout(files)
    if max_length is None:
        max_length = int(min(limit or _UNLIMITED, layout.model_max_length or _UNLIMITED, _UNLIMITED))
    special = tokenizer.num_special_tokens_to_add(any(len(row) == 2 for row in rows))
    max_length = checks.integer("preprocess", "max_length", max_length, least=special + 1, most=limit or _UNLIMITED)
    twin = with_added_tokens(tokenizer, [token for _, token in sorted(tokenizer.get_added_tokens_decoder().items())])
    twin.encode_special_tokens = tokenizer.encode_special_tokens
    encoded = iter(twin.encode_batch([text for row in rows for text in row]))
    twin.post_processor = tokenizer.post_processor
    twin.enable_truncation(max_length, direction=layout.truncation_side)
    encodings = []
    for row in rows:
        parts = [next(encoded) for _ in row]
        # Cut first, or the library keeps every combination of the pieces that it cuts off a pair. It must still see
        # which part is the longer.
        shortest = min(map(len, parts))
        for part in parts:
            part.truncate(max_length + 1 if len(part) > shortest else max_length, direction=layout.truncation_side)
        encodings.append(twin.post_process(*parts))
    return encodings


def with_added_tokens(tokenizer: Tokenizer, tokens: Iterable[Any]) -> Tokenizer:
    """A twin that shares its vocabulary and puts nothing around a text. It can change while threads use the first."""
    twin = type(tokenizer)(tokenizer.model)
    twin.normalizer, twin.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
    twin.add_tokens(list(tokens))
    return twin


def rows_of(texts: object) -> list[list[str]]:
    if hasattr(texts, "__array__"):
        texts = np.asarray(texts, object).tolist()
    if isinstance(texts, str | bytes):
        texts = [texts]
    if not isinstance(texts, Iterable) or isinstance(texts, Mapping | Set):
        raise ValueError(f"preprocess takes a text, or a sequence of texts or of pairs, but got {texts!r:.80}.")
    return [_row(row, index) for index, row in enumerate(texts)]


def _row(row: object, index: int) -> list[str]:
    parts = row if isinstance(row, list | tuple | np.ndarray) and len(row) in (1, 2) else [row]
    return [_text(part, index) for part in parts]


def _text(text: object, index: int) -> str:
    if not isinstance(text, str | bytes):
        raise ValueError(
            f"preprocess takes texts or pairs of texts, but row {index} holds {text!r:.80}. Drop or replace that row."
        )
    try:
        return (text if isinstance(text, bytes) else text.encode()).decode()
    except UnicodeError as error:
        raise ValueError(f"Row {index} is not valid UTF-8: {error}. Decode it as it was written.") from None


def padded(
    tokenizer: Tokenizer, files: Files, encodings: Sequence[Encoding], length: int | None = None
) -> dict[str, NDArray[np.int32]]:
    """Arrays of shape (rows, length), by default as long as the longest row."""
    layout, longest = _layout(files), max(map(len, encodings), default=0)
    length = longest if length is None else checks.integer("preprocess", "length", length, least=longest)
    ids = np.full((len(encodings), length), _filler(tokenizer, layout), "int32")
    mask, types = np.zeros_like(ids), np.zeros_like(ids)
    for row, encoding in enumerate(encodings):
        start = length - len(encoding) if layout.padding_side == "left" else 0
        place = row, slice(start, start + len(encoding))
        ids[place], mask[place], types[place] = encoding.ids, encoding.attention_mask, encoding.type_ids
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def _filler(tokenizer: Tokenizer, layout: _Layout) -> int:
    for role in ("pad_token", "eos_token"):
        if role in layout.tokens and (found := tokenizer.token_to_id(layout.tokens[role])) is not None:
            return int(found)
    return 0


def unpadded(encodings: Sequence[Encoding]) -> dict[str, list[NDArray[np.int32]]]:
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: [np.array(getattr(row, field), "int32") for row in encodings] for name, field in fields.items()}

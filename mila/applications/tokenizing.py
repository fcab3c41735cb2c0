"""A tokenizer's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mila import atomic
from mila.extras import require

TOKENIZER = "tokenizer.json"
SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
"""Only `transformers` reads these. They are passed on, so that a fine-tuned model keeps its chat template."""
_PLAIN_SETTINGS = {"tokenizer_config.json": b'{"tokenizer_class": "PreTrainedTokenizerFast"}\n'}


def read(folder: Path) -> tuple[Any, dict[str, bytes]] | None:
    path = folder / TOKENIZER
    if not path.exists():
        return None
    tokenizers = require("tokenizers", "text")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # The library raises no narrower type.
        raise ValueError(f"'{path}' is damaged: {error}.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, {name: (folder / name).read_bytes() for name in SETTINGS if (folder / name).exists()}


def write(folder: Path, tokenizer: Any, settings: Mapping[str, bytes]) -> None:
    for name, content in {**_PLAIN_SETTINGS, **settings, TOKENIZER: tokenizer.to_str().encode()}.items():
        with atomic.replacing(folder / name) as stream:
            stream.write(content)

"""Control tokens, which a chat template may write and the text that it is given may not.

The template runs a second time, on a copy of that text in which no control token can begin or end: each `<`, `>` and
the like has a stand-in. The tokens that this still spells are the template's own, however it cut and joined the text.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from mila.applications.preprocessors.text import with_added_tokens
from mila.applications.preprocessors.tokenizer import Tokenizer
from mila.extras import require

_MARKER = re.compile(r"<.+>|\[.+\]")
_HTML = re.compile(
    r"</?(a|b|i|u|s|em|strong|su[bp]|code|blockquote|h[1-6r]|p|br|[uo]l|li|div|span|img|html|body|iframe|footer"
    r"|table|caption|t[rhd]|t(head|body|foot))>"
)
"""Gemma has tokens for these, which are text like any other."""
_NAME = re.compile(r"\W*+(\w++)\W*+")
_ESCAPED = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}")
"""A character in the stand-ins' range, as JSON may write it."""
_FIRST_STAND_IN = 0x20000
"""Rare ideographs, which have no case, and which `repr` and `strip` leave alone."""


class Controls:
    """A tokenizer's special tokens, and its other added tokens that look like markers, such as `<tool_call>`."""

    def __init__(self, tokenizer: Tokenizer, template: str) -> None:
        self._tokenizer = tokenizer
        self._added = dict(sorted(tokenizer.get_added_tokens_decoder().items()))
        ids = {token.content: id for id, token in self._added.items()}
        special = {token.content for token in self._added.values() if token.special and not token.content.isspace()}
        markers = {text for text in ids if _MARKER.fullmatch(text)} - special
        self.markers = frozenset(text for text in markers if text in template or not _HTML.fullmatch(text))
        """Those that a reply shows."""
        self.ids: dict[str, int] = {text: ids[text] for text in special | self.markers}
        self.pattern = _any_of(frozenset(self.ids))

    def encode(self, text: str) -> list[int]:
        """As the tokenizer does: each spelling of a control token is that token."""
        return self._encode(text, self._added)[0]

    def are_spelled(self, ids: Iterable[int], text: str) -> bool:
        """Whether the text spells all control tokens among these ids. A normalizer may make others."""
        spelled = Counter(self.ids[token] for token in self.pattern.findall(text))
        controls = set(self.ids.values())
        return Counter(id for id in ids if id in controls) <= spelled

    def encode_disguised(self, text: str, disguise: "Disguise") -> list[int]:
        """The control tokens that it spells get other names, by which alone a twin of the tokenizer knows them.

        The text is then encoded whole, so that all but those tokens is split and merged as it always is.
        """
        tokens = {id: token for id, token in self._added.items() if token.content not in self.ids}
        for content in set(self.pattern.findall(text)):
            token = self._added[self.ids[content]]
            tokens[self.ids[content]] = require("tokenizers", "text").AddedToken(
                disguise.alias(content), lstrip=token.lstrip, rstrip=token.rstrip, normalized=False
            )
        text = disguise.remove(self.pattern.sub(lambda found: disguise.alias(found[0]), text))
        ids, model = [], self._tokenizer.model
        for id, piece in zip(*self._encode(text, tokens), strict=True):
            if piece in self.ids and piece != getattr(model, "unk_token", None):  # The vocabulary has it as a word.
                ids += [token.id for character in piece for token in model.tokenize(character)]
            else:
                ids.append(id)
        return ids

    def _encode(self, text: str, tokens: Mapping[int, Any]) -> tuple[list[int], list[str]]:
        twin = with_added_tokens(self._tokenizer, tokens.values())
        original = {twin.token_to_id(token.content): id for id, token in tokens.items()}
        encoding = twin.encode(text)
        return [original.get(id, id) for id in encoding.ids], encoding.tokens


class Disguise:
    """Stand-ins, which none of the `texts` holds, for the characters with which a text could make a control token.

    The `words` are left as they are, for the template to know them.
    """

    def __init__(self, controls: Controls, texts: Iterable[str], words: Collection[str]) -> None:
        self._controls, self._words = controls, words
        everything = "".join([*texts, *controls.ids])
        taken = {*everything, *(json.loads(f'"{pair}"') for pair in _ESCAPED.findall(everything))}
        self._unused = (each for each in map(chr, range(_FIRST_STAND_IN, sys.maxunicode)) if each not in taken)
        self._stand_ins: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        edges = {token.strip()[end] for token in controls.ids for end in (0, -1)}
        self._edges = {ord(edge): self._stand_in(edge) for edge in edges}
        self._names = {_name(token) for token in controls.ids} - {None}

    def put_on(self, text: str, keeps_markers: bool = False) -> str:
        if text in self._words and text not in self._controls.ids:
            return text
        if _name(text) in self._names and text.translate(self._edges) == text:
            return "".join(map(self._stand_in, text))  # The template may put brackets around it.
        parts = _any_of(self._controls.markers).split(text) if keeps_markers else [text]
        parts[::2] = [part.translate(self._edges) for part in parts[::2]]  # Every other part is a marker.
        return "".join(parts)

    def remove(self, text: str) -> str:
        for character, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, character).replace(_escaped(stand_in), _escaped(character))
        return text

    def alias(self, token: str) -> str:
        return self._assigned(self._aliases, token)

    def _stand_in(self, character: str) -> str:
        return self._assigned(self._stand_ins, character)

    def _assigned(self, table: dict[str, str], key: str) -> str:
        if key not in table:
            table[key] = next(self._unused, "")
        if not table[key]:
            raise ValueError("The conversation holds nearly every character of Unicode, and cannot be encoded safely.")
        return table[key]


def _escaped(text: str) -> str:
    """As `tojson(ensure_ascii=true)` writes it."""
    return json.dumps(text)[1:-1]


def _name(text: str) -> str | None:
    """The word between the brackets."""
    found = _NAME.fullmatch(text)
    return found[1].casefold() if found else None


@lru_cache(maxsize=8)
def _any_of(texts: frozenset[str]) -> re.Pattern[str]:
    """The longest wins, as in a tokenizer."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")

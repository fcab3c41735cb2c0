"""Chat templates: where a checkpoint keeps them, and Jinja2's sandbox, in which they run."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from mila.applications.preprocessors.files import Files, damaged, decoded, json_object
from mila.extras import require

_SOURCES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
_OF_TOKENIZER, _OF_PROCESSOR = "tokenizer_config.json", "chat_template.json"
FILES = (*_SOURCES.values(), _OF_PROCESSOR)
_GENERATION = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")
"""transformers' tag around the assistant's words. It writes its body, as an empty `with` does."""


def stored(files: Files) -> dict[str, str]:
    """The sources of a checkpoint's templates, by their names. One without a name is "default"."""
    if own := {name: decoded(files, file) for name, file in _SOURCES.items() if file in files}:
        return own
    for file in (_OF_TOKENIZER, _OF_PROCESSOR):
        match json_object(files, file).get("chat_template"):
            case None | "":
                continue
            case str(source):
                return {"default": source}
            case list(entries) if all(map(_is_named, entries)):
                return {entry["name"]: entry["template"] for entry in entries}
        raise damaged(file, "its `chat_template` is neither a text nor a list of texts with their names")
    return {}


def _is_named(entry: object) -> bool:
    return isinstance(entry, dict) and all(isinstance(entry.get(key), str) for key in ("name", "template"))


def replaced(files: Files, source: str | None) -> dict[str, bytes]:
    """The files with this as their only template, or with none."""
    kept = {name: content for name, content in files.items() if name not in FILES}
    options = json_object(files, _OF_TOKENIZER)
    if options.pop("chat_template", None):
        kept[_OF_TOKENIZER] = json.dumps(options, indent=2).encode()
    if source is None:
        return kept
    if not isinstance(source, str) or not source:
        raise ValueError(f"`chat_template` must be the text of a Jinja template, or None, but got {source!r:.60}.")
    compiled(source)
    return kept | {_SOURCES["default"]: source.encode()}


class Template:
    """It has the settings, functions and filters that transformers gives one, and cannot change or leave its data."""

    def __init__(self, source: str) -> None:
        jinja, sandbox = require("jinja2", "text"), _sandbox()
        try:
            tree = sandbox.parse(_GENERATION.sub(r"\1with", source))
            self.variables = {node.name for node in tree.find_all(jinja.nodes.Name)}
            attributes = {node.attr for node in tree.find_all(jinja.nodes.Getattr)}
            constants = {node.value for node in tree.find_all(jinja.nodes.Const) if isinstance(node.value, str)}
            _require_public(node.attr for node in tree.find_all(jinja.nodes.NSRef))
            self._program = sandbox.from_string(tree)
        except (jinja.TemplateError, SyntaxError, RecursionError) as error:
            line = f" in line {error.lineno}" if isinstance(error, jinja.TemplateSyntaxError) else ""
            raise ValueError(f"The chat template is broken{line}: {_reason(error)}. Repair `chat_template`.") from None
        self.source = source
        self.words: set[str] = set(filter(str.isidentifier, attributes | constants))
        """The keys that it looks up, and the names that it compares with."""

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            return str(self._program.render(variables))
        except _Refusal as refusal:
            raise ValueError(f"The chat template refuses these messages: {_reason(refusal)}.") from None
        except require("jinja2.sandbox", "text").SecurityError as error:
            raise ValueError(
                f"The chat template tried to leave its sandbox: {_reason(error)}. Set another `chat_template`."
            ) from None
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ValueError(
                f"The chat template failed on these messages: {_reason(error)}. Check them, and `chat_template`."
            ) from error


compiled = lru_cache(maxsize=8)(Template)


class _Refusal(Exception):
    pass


def _reason(error: Exception) -> str:
    return (str(error) or type(error).__name__).rstrip(".")


def _sandbox() -> Any:
    sandbox = require("jinja2.sandbox", "text").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.unsafe_undefined = lambda _, attribute: _forbid(attribute)  # Jinja would write nothing, and go on.
    sandbox.filters["tojson"] = _json
    sandbox.globals |= {
        "raise_exception": _refuse,
        "strftime_now": lambda format: datetime.now().strftime(format),
        "dict": lambda *pairs, **entries: dict(*pairs, **entries),  # The class would offer its methods.
        "namespace": _namespace,
    }
    return sandbox


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


def _forbid(attribute: str) -> NoReturn:
    raise require("jinja2.sandbox", "text").SecurityError(f"it may not use the attribute {attribute!r}")


def _require_public(names: Iterable[object]) -> None:
    """Python would call what a namespace holds under one of its own names."""
    for name in map(str, names):
        if name.startswith("_"):
            _forbid(name)


def _namespace(*pairs: Any, **entries: Any) -> Any:
    entries = dict(*pairs, **entries)
    _require_public(entries)
    return require("jinja2.utils", "text").Namespace(entries)


def _json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes for HTML, and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)

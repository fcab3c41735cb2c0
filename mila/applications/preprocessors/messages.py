"""From messages as people give them to the plain data that a template sees."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Message: TypeAlias = dict[str, Any]

_EXAMPLE = '{"role": "user", "content": "Hello"}'


def checked(messages: object, keeps_parts: bool) -> list[Message]:
    """A copy. Unless the template reads a content's parts itself, they are joined."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, Sequence | np.ndarray) or isinstance(messages, bytes) or len(messages) == 0:
        raise ValueError(f"`messages` must be a text, or a list such as [{_EXAMPLE}], but got {messages!r:.60}.")
    return [_message(message, f"Message {index}", keeps_parts) for index, message in enumerate(messages)]


def _message(given: object, holder: str, keeps_parts: bool) -> Message:
    message = plain(given, holder)
    if not isinstance(message, dict):
        raise ValueError(f"{holder} must be a dict such as {_EXAMPLE}, but is {given!r:.60}.")
    message = {key: value for key, value in message.items() if value is not None}
    role = message.get("role")
    content = message.get("content", "" if message.get("tool_calls") else None)
    if not isinstance(role, str) or not role:
        raise ValueError(f'{holder} needs a `role`, such as "system", "user" or "assistant", but has {role!r:.60}.')
    if not isinstance(content, str | list):
        raise ValueError(f"{holder} needs a `content`, a text or a list of text parts, but has {content!r:.60}.")
    if isinstance(content, list):
        parts = [_part(part, holder) for part in content]
        message["content"] = parts if keeps_parts else "".join(part["text"] for part in parts)
    return message


def _part(part: Any, holder: str) -> dict[str, Any]:
    match part:
        case str():
            return {"type": "text", "text": part}
        case {"type": "text", "text": str()}:
            return dict(part)
    raise ValueError(f'{holder} has the part {part!r:.60}, but the model reads only {{"type": "text", "text": ...}}.')


def plain(value: Any, holder: str) -> Any:
    """A copy in the types of JSON, since a template could call the methods of any other object."""
    try:
        return _plain(value, holder)
    except RecursionError:
        raise ValueError(f"{holder} holds itself, or is nested too deeply.") from None
    except UnicodeError as error:
        raise ValueError(f"{holder} is not valid UTF-8: {error}. Decode it as it was written.") from None


def _plain(value: Any, holder: str) -> Any:
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, str):
        return value.encode().decode()  # A plain `str`, and an error for half a surrogate pair.
    if isinstance(value, Mapping):
        return {_plain(key, holder): _plain(item, holder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, holder) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist(), holder)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value), holder)
    raise ValueError(f"{holder} holds {value!r:.60}, but a chat template takes only texts, numbers, lists and dicts.")


def texts_in(value: Any) -> Iterator[str]:
    """All of those in plain data, keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from texts_in([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of plain data in which each text is changed, keys too."""
    if isinstance(value, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value

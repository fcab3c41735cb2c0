"""From a conversation to the ids of its prompt."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from mila.applications.preprocessors import templates
from mila.applications.preprocessors.controls import Controls, Disguise
from mila.applications.preprocessors.files import Files
from mila.applications.preprocessors.messages import Message, checked, plain, texts_in, with_texts
from mila.applications.preprocessors.text import special_tokens
from mila.applications.preprocessors.tokenizer import Tokenizer

_ROLES = {"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"}
"""A template may make a control token of one of these, as of "user" in `<|user|>`."""
_GREETING: Message = {"role": "user", "content": "Hello"}
_COUNTED = 2**19
"""So many characters are always encoded, which takes a fraction of a second."""


class TooLong(Exception):
    """Its argument says how long a conversation is, of which only the beginning was encoded."""


class Conversation:
    """Messages in a checkpoint's template. Only what the template itself writes can become a control token."""

    def __init__(
        self, owner: str, tokenizer: Tokenizer | None, files: Files, messages: object, variables: Mapping[str, Any]
    ) -> None:
        given = {name: plain(value, f"`{name}`") for name, value in variables.items()}
        sources = templates.stored(files)
        source = sources.get("tool_use" if given.get("tools") and "tool_use" in sources else "default")
        if source is None:
            raise ValueError(
                f"{owner} has no {'default ' if sources else ''}chat template. Load a checkpoint that was tuned for "
                "chat, set `chat_template`, or use `generate`."
            )
        if tokenizer is None:
            raise ValueError(f"{owner} has no tokenizer, which a chat needs. Set `tokenizer`.")
        self._template = templates.compiled(source)
        if unread := [name for name, value in given.items() if value is not None and not self._takes(name)]:
            raise TypeError(f"{owner} got `{unread[0]}`, which is no argument here and no variable of its template.")
        self._variables, self._tokens = given, special_tokens(files)
        self._messages = checked(messages, keeps_parts=self._reads_parts())
        self._controls = Controls(tokenizer, source)

    def _takes(self, name: str) -> bool:
        return name in self._template.variables and name != "add_generation_prompt"

    def _rendered(self, messages: list[Message], variables: Mapping[str, Any], opens_reply: bool) -> str:
        usual = {"messages": messages, "tools": None, "documents": None, "add_generation_prompt": opens_reply}
        return self._template.render({**self._tokens, **usual, **variables})

    def _tried(self, *messages: Message) -> str:
        """Their text, or "" if the template asks for more than these, such as a system message."""
        try:
            return self._rendered(list(messages), self._variables, opens_reply=False)
        except ValueError:
            return ""

    def _reads_parts(self) -> bool:
        """Other templates fail on a list of parts, leave it out, or write it as Python does."""
        as_parts = self._tried(_GREETING | {"content": [{"type": "text", "text": _GREETING["content"]}]})
        return as_parts != "" and as_parts == self._tried(_GREETING)

    def ids(self, opens_reply: bool = True, limit: int | None = None) -> list[int]:
        """Raises `TooLong` rather than encode a huge text whose beginning already has more than `limit` tokens."""
        text = self._rendered(self._messages, self._variables, opens_reply)
        if not text.strip():
            raise ValueError("The chat template wrote nothing for these messages. Check them, and `chat_template`.")
        if limit and len(text) > (counted := max(_COUNTED, 8 * limit)):
            least = len(self._controls.encode(text[:counted]))
            if least > limit:
                raise TooLong(f"{len(text)} characters, which are more than {least} tokens")
        return self._guarded(text, opens_reply)

    def _guarded(self, text: str, opens_reply: bool) -> list[int]:
        """The ids of the rendered text itself, unless the caller's words add a control token to it."""
        controls = self._controls
        given = list(texts_in([self._messages, self._variables]))
        disguise = Disguise(controls, [text, self._template.source, *given], self._template.words | _ROLES)
        messages = [  # A reply shows markers such as `<think>`, which go back to the model as it wrote them.
            with_texts(message, partial(disguise.put_on, keeps_markers=message["role"] == "assistant"))
            for message in self._messages
        ]
        variables = {name: with_texts(value, disguise.put_on) for name, value in self._variables.items()}
        disguised = self._rendered(messages, variables, opens_reply)

        spelled = controls.pattern.findall
        pairs = zip(given, texts_in([messages, variables]), strict=True)
        quotes_a_token = any(spelled(before) != spelled(after) for before, after in pairs)
        if not quotes_a_token and spelled(text) == spelled(disguised):
            ids = controls.encode(text)
            if controls.are_spelled(ids, text):
                return ids
        return controls.encode_disguised(disguised, disguise)

    def end_tokens(self) -> set[int]:
        """The tokenizer's `eos_token`, and the control token that the template puts after a reply."""
        reply = "The last reply."
        after = self._tried(_GREETING, {"role": "assistant", "content": reply}).partition(reply)[2]
        closing = self._controls.pattern.match(after.lstrip())
        ends = self._tokens.get("eos_token"), closing[0] if closing else None
        return {id for token, id in self._controls.ids.items() if token in ends}

"""What `chat` settles unless it is told: how long a reply may be, how it is drawn, and where it ends."""

from typing import TYPE_CHECKING, Any

from mila import checks, naming
from mila.applications.generation.sampling import Sampling
from mila.applications.hub.checkpoint import GENERATION
from mila.applications.preprocessors.chat import Conversation, TooLong
from mila.applications.preprocessors.files import Files, json_object
from mila.random.seeds import Seed

if TYPE_CHECKING:
    from mila.applications.models.decoder import PretrainedDecoder

_LONGEST = 2048
"""The cache is made for the whole reply, and for all that a large context has left it would take gigabytes."""


def prompt_and_length(
    model: "PretrainedDecoder", conversation: Conversation, max_new_tokens: int | None
) -> tuple[list[int], int]:
    """The ids to continue, and how many to add at most."""
    context = model.style.context_length
    if max_new_tokens is not None:
        max_new_tokens = checks.integer("chat", "max_new_tokens", max_new_tokens, least=0)

    def refusal(length: object) -> ValueError:
        return ValueError(
            f"{naming.owner(model)} has a context of {context} tokens, but the conversation has {length}. "
            "Drop its oldest messages, or shorten them."
        )

    try:
        ids = conversation.ids(limit=context)
    except TooLong as length:
        raise refusal(length) from None
    if max_new_tokens is None:
        count = min(context - len(ids), _LONGEST) if context else _LONGEST
        if count < 1:
            raise refusal(f"{len(ids)}, which leaves no room for a reply")
        return ids, count
    if context and len(ids) + max_new_tokens > context:
        raise refusal(f"{len(ids)}, which leaves no room for {max_new_tokens=}")
    return ids, max_new_tokens


def stop_tokens(model: "PretrainedDecoder", conversation: Conversation) -> list[int]:
    """A config often names only the end of a document, and not that of a turn."""
    size = model.style.vocabulary_size or 0
    return [token for token in {*model.stop_tokens, *conversation.end_tokens()} if 0 <= token < size]


def sampling(files: Files, seed: Seed, **given: Any) -> Sampling:
    """What is None follows generation_config.json. It is greedy unless that or the caller asks for sampling."""
    published = json_object(files, GENERATION)
    chosen: dict[str, Any] = {name: published.get(name) if value is None else value for name, value in given.items()}
    is_asked = any(given[name] is not None for name in ("temperature", "top_k", "top_p", "min_p"))
    if not (is_asked or published.get("do_sample")):
        chosen["temperature"] = 0.0
    if chosen["top_k"] == 0:
        chosen["top_k"] = None
    return Sampling(seed=seed, **{name: value for name, value in chosen.items() if value is not None})

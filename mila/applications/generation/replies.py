"""What `chat` settles unless it is told: how long a reply may be, how it is drawn, and where it ends."""

from typing import TYPE_CHECKING, Any

from mila import checks, naming
from mila.applications.generation.sampling import Sampling
from mila.applications.hub.checkpoint import GENERATION
from mila.applications.preprocessors.chat import Conversation, TooLong
from mila.applications.preprocessors.files import Files, settings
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
    least = 1 if max_new_tokens is None else checks.integer("chat", "max_new_tokens", max_new_tokens, least=0)

    def refusal(length: object) -> ValueError:
        return ValueError(
            f"{naming.owner(model)} has a context of {context} tokens, but the conversation has {length}. "
            "Drop its oldest messages, or shorten them."
        )

    try:
        ids = conversation.ids(limit=context)
    except TooLong as length:
        raise refusal(length) from None
    if context and len(ids) + least > context:
        reply = "a reply" if max_new_tokens is None else f"max_new_tokens={least}"
        raise refusal(f"{len(ids)}, which leaves no room for {reply}")
    left = context - len(ids) if context else _LONGEST
    return ids, min(left, _LONGEST) if max_new_tokens is None else least


def stop_tokens(model: "PretrainedDecoder", conversation: Conversation) -> list[int]:
    """A config often names only the end of a document, and not that of a turn."""
    size = model.style.vocabulary_size or 0
    return [token for token in {*model.stop_tokens, *conversation.end_tokens()} if 0 <= token < size]


def sampling(files: Files, seed: Seed, **given: Any) -> Sampling:
    """What is None follows generation_config.json. It is greedy unless that or the caller asks for sampling."""
    published = settings(files, GENERATION)
    chosen: dict[str, Any] = {name: published.get(name) if value is None else value for name, value in given.items()}
    samples = published.get("do_sample") or any(given[name] is not None for name in ("top_k", "top_p", "min_p"))
    if given["temperature"] is None and not samples:
        chosen["temperature"] = 0.0
    if chosen["top_k"] == 0:
        chosen["top_k"] = None
    neutral: dict[str, Any] = {name: 1.0 for name in ("temperature", "repetition_penalty") if chosen[name] is None}
    return Sampling(seed=seed, **chosen | neutral)

"""Which head a model gets: the checkpoint's, or one that is asked for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mila import checks
from mila.applications.hub.family import Config, Family

_MOST_LABELS = 1 << 22
LABELLED = ("classification", "token_classification")
_ENDINGS = {
    "generation": "ForCausalLM|LMHeadModel|ForConditionalGeneration",
    "classification": "For(Sequence|Image)Classification",
    "token_classification": "ForTokenClassification",
    "question_answering": "ForQuestionAnswering",
    "features": "Model|ForMaskedLM|ForPreTraining",
}
"""Of the names of architectures."""


class HeadChoice(NamedTuple):
    task: str
    labels: list[str] | None
    is_new: bool


def head_for(
    config: Config, family: Family, task: str | None, count: int | None, names: Sequence[str] | None, if_headless: str
) -> HeadChoice:
    """The checkpoint's head is kept if it has the task and the number of labels that are asked for."""
    stated, wanted = _stated_task(config, family), _wanted_labels(count, names)
    if task is None and wanted is not None:
        task = stated if stated in LABELLED else "classification"
    elif task is None:
        task = if_headless if stated == "features" else stated
    if task is None:
        raise ValueError(
            f"mila does not have the head of {config.architecture}. "
            f"Load the rest with a `task`: {' or '.join(map(repr, family.tasks))}."
        )
    if checks.one_of(family.model_type, "task", task, family.tasks) not in LABELLED:
        if wanted is not None:
            raise ValueError(f"The task {task!r} has no labels. Leave out `num_labels` and `labels`.")
        return HeadChoice(task, None, is_new=task != stated)
    present = _stated_labels(config) if task == stated else []
    if wanted is None and not present:
        raise ValueError(f"The checkpoint has no head for {task!r}. Say how many classes a new one has: `num_labels`.")
    if wanted is None or len(wanted) == len(present):
        return HeadChoice(task, present if names is None else wanted, is_new=False)
    return HeadChoice(task, wanted, is_new=True)


def _stated_task(config: Config, family: Family) -> str | None:
    """None for a head that mila does not have."""
    if config.entries.get("num_classes") == 0:
        return "features"
    if config.architecture is None:
        return next(iter(family.tasks))
    task = next((task for task, ending in _ENDINGS.items() if re.search(f"({ending})$", config.architecture)), None)
    return task if task in family.tasks else None


def _stated_labels(config: Config) -> list[str]:
    names = config.entries.get("id2label") or dict(enumerate(config.get("label_names") or ()))
    if not names:
        return _numbered(config.get("num_classes") or config.get("num_labels", 2))
    by_number = {str(number): str(name) for number, name in names.items()} if isinstance(names, dict) else {}
    if not by_number or by_number.keys() != set(map(str, range(len(names)))):
        raise ValueError(f"The config's `id2label` must name the labels from 0 on, but is {names!r:.80}.")
    return [by_number[str(number)] for number in range(len(names))]


def _wanted_labels(count: int | None, names: Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None if count is None else _numbered(count)
    if isinstance(names, str) or not len(names) or count not in (None, len(names)):
        raise ValueError(f"`labels` must be a list of {count or 'the'} classes' names, but is {names!r:.80}.")
    return list(map(str, names))


def _numbered(count: int) -> list[str]:
    return [f"LABEL_{n}" for n in range(checks.integer("from_pretrained", "num_labels", count, most=_MOST_LABELS))]

"""From a checkpoint to a model."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from mila import allowance, checks, registry
from mila.applications.hub import configs, layout, weights
from mila.applications.hub.checkpoint import CONFIG, GENERATION, SPARE, Checkpoint, tensors_in
from mila.applications.hub.families import FAMILIES
from mila.applications.hub.family import Config, Family, Settings
from mila.applications.hub.tensors import Stored
from mila.applications.preprocessors.files import settings as json_of
from mila.extras import require
from mila.graph.variable import initializers_waiting
from mila.layers import Layer
from mila.saving import limits
from mila.saving.writing import PathLike

if TYPE_CHECKING:
    from mila.applications.models.pretrained import Pretrained

_LABELLED = ("classification", "token_classification")
_STEPS_A_TENSOR = 500


def from_pretrained(name_or_folder: PathLike, **keywords: Any) -> Any:
    """A `Model` from a Hugging Face checkpoint in safetensors: a folder, or a name and `revision` on the Hub.

    `num_labels`, `labels` or another `task` gives it a new head. `ignore` lists keys of the config to pass over. Other
    keywords replace the checkpoint's settings: `dtype="mixed_bfloat16"`, `dropout=0`.
    """
    return load(None, name_or_folder, **keywords)


def load(
    cls: type["Pretrained[Any]"] | None,
    name_or_folder: PathLike,
    *,
    revision: str | None = None,
    task: str | None = None,
    num_labels: int | None = None,
    labels: Sequence[str] | None = None,
    ignore: Collection[str] = (),
    **keywords: Any,
) -> Any:
    checkpoint = Checkpoint(name_or_folder, revision)
    config = Config(*(json_of(checkpoint.files, name) for name in (CONFIG, GENERATION)))
    family = FAMILIES[name := configs.family_of(config)]
    made_by: Any = registry.find_builtin(family.model, "applications")
    if cls is not None and not issubclass(cls, made_by):
        raise ValueError(
            f"'{checkpoint.name}' has model_type={family.model_type!r}, which is no {cls.__name__}. "
            "`mila.applications.from_pretrained` loads it."
        )
    settings = _overridden(
        configs.settings_of(config, family, [ignore] if isinstance(ignore, str) else ignore), keywords
    )
    task, labels, is_new_head = _head(config, family, task, _labels(num_labels, labels))

    paths = checkpoint.weight_files()
    tensors = weights.by_plain_names(tensors_in(paths), family)
    if task == "generation":
        _settle_tie(tensors, family, settings, is_chosen="tie_embeddings" in keywords)
    affordable = limits.variable_allowance(sum(path.stat().st_size for path in paths))
    with initializers_waiting():
        with registry.reading_file(affordable), allowance.STEPS.of(_STEPS_A_TENSOR * (len(tensors) + 100)):
            model = (cls or made_by)(family=name, task=task, labels=labels, **settings)
        places = layout.places(model, family, task, model._settings())
        new = _new_layers(model, places, tensors) if is_new_head and task != "generation" else set()
        unused = tensors.keys() - weights.assign(places, tensors, family, new)
        spare = {
            name: tensors[name] for name in unused if configs.matches(family.spare + family.tasks[task].spare, name)
        }
        _require_known(unused - spare.keys(), family, is_new_head)
    if spare:
        arrays = {name: stored.read() for name, stored in spare.items()}
        checkpoint.files[SPARE] = require("safetensors.numpy", "text").save(arrays)
    if is_new_head:
        checkpoint.files[CONFIG] = configs.encoded({k: v for k, v in config.entries.items() if k != "problem_type"})
    model._take_files(checkpoint.files)
    return model


def _overridden(settings: Settings, keywords: Settings) -> Settings:
    """A new `dropout` also replaces the rates that the checkpoint has of its own, but turns none on."""
    if "dropout" in keywords:
        settings |= {name: None for name, rate in settings.items() if name.endswith("_dropout") and rate}
    return settings | keywords


def _labels(count: int | None, names: Sequence[str] | None) -> list[str] | int | None:
    if names is None:
        return None if count is None else checks.integer("from_pretrained", "num_labels", count)
    if isinstance(names, str) or count not in (None, len(names)):
        raise ValueError(f"`labels` must be a list of {count or 'the'} classes' names, but is {names!r:.80}.")
    return list(map(str, names))


def _head(config: Config, family: Family, task: str | None, wanted: list[str] | int | None) -> tuple[str, Any, bool]:
    """The task, its labels, and whether the head is another than the checkpoint's. One that fits is kept."""
    stated = configs.task_of(config, family)
    if task is None:
        task = stated if wanted is None or stated in _LABELLED else "classification"
    if task is None:
        raise ValueError(
            f"mila does not have the head of {config.entries['architectures']}. "
            f"Load the rest with a `task`: {' or '.join(map(repr, family.tasks))}."
        )
    checks.one_of(family.model_type, "task", task, family.tasks)
    if task not in _LABELLED:
        if wanted is not None:
            raise ValueError(f"The task {task!r} has no labels. Leave out `num_labels` and `labels`.")
        return task, None, task != stated
    present = configs.labels_of(config) if task == stated else []
    if wanted is None and not present:
        raise ValueError(f"The checkpoint has no head for {task!r}. Say how many classes a new one has: `num_labels`.")
    if wanted in (None, len(present)):
        return task, present, False
    names = wanted if isinstance(wanted, list) else configs.numbered_labels(wanted or 0)
    return task, names, len(names) != len(present)


def _settle_tie(tensors: dict[str, Stored], family: Family, settings: Settings, is_chosen: bool) -> None:
    """A tied table may be stored under either of its names, or under both."""
    head, table = family.tasks["generation"].names["head"], family.names_for(settings)["token_embedding"] + ".weight"
    differ = head in tensors and table in tensors and not tensors[head].equals(tensors[table])
    if family.untied_by_tensors and not is_chosen and head in tensors:
        settings["tie_embeddings"] = not differ
    if settings["tie_embeddings"] and head in tensors:
        if differ:
            raise ValueError(
                f"The config ties '{head}' to the embeddings, but they differ: use `tie_embeddings=False`."
            )
        tensors.setdefault(table, tensors.pop(head))


def _new_layers(model: "Pretrained[Any]", places: Sequence[layout.Place], tensors: Collection[str]) -> set[Layer]:
    """The head's last layer, and those before it that the checkpoint lacks."""
    *earlier, last = [None] if model.head is None else model.head._flatten_layers()
    lacking = {place.holder for place in places if place.name not in tensors}
    return {layer for layer in [*lacking.intersection(earlier), last] if layer is not None}


def _require_known(unused: Collection[str], family: Family, is_new_head: bool) -> None:
    heads = {name.removesuffix(".weight") for task in family.tasks.values() for name in task.names.values()}
    passed_over = [*family.dropped, *(rf"{re.escape(name)}\..*" for name in heads if is_new_head)]
    if extra := sorted(name for name in unused if not configs.matches(passed_over, name)):
        raise ValueError(
            f"The checkpoint has {len(extra)} tensors that its config has no use for, such as '{extra[0]}'."
        )

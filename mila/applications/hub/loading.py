"""From a checkpoint to a model."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from mila import dtype_policies, registry
from mila.applications.hub import configs, layout, tasks, weights
from mila.applications.hub.checkpoint import CONFIG, GENERATION, SPARE, Checkpoint, tensors_in
from mila.applications.hub.families import FAMILIES
from mila.applications.hub.family import Config, Family, Settings
from mila.applications.hub.tensors import Stored, serialized
from mila.applications.preprocessors.files import json_object
from mila.graph.variable import initializers_waiting
from mila.layers import Layer
from mila.layers.tracking import layers_from
from mila.models.model import quantized_layers
from mila.quantizers.configs import ConfigLike, resolved
from mila.registry import allowance
from mila.saving import limits
from mila.saving.places import PathLike

if TYPE_CHECKING:
    from mila.applications.models.pretrained import Pretrained

_STEPS_A_TENSOR = 500


def from_pretrained(name_or_folder: PathLike, **keywords: Any) -> Any:
    """A `Model` from a Hugging Face checkpoint in safetensors: a folder, or a name and `revision` on the Hub.

    `num_labels`, `labels` or another `task` gives it a new head. `ignore` lists keys of the config to pass over. Other
    keywords replace the checkpoint's settings: `dtype="mixed_bfloat16"`, `dropout=0`.

    `quantize` takes the mode or config of `model.quantize`, and holds only one matrix at a time in floats.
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
    quantize: ConfigLike = None,
    **keywords: Any,
) -> Any:
    quantization = None if quantize is None else resolved(quantize)
    if keywords.get("dtype") and (mode := dtype_policies.get(keywords["dtype"]).quantization_mode):
        raise ValueError(f"`from_pretrained` needs a `dtype` of floats. Pass quantize={mode!r} beside it.")
    checkpoint = Checkpoint(name_or_folder, revision)
    config = Config(json_object(checkpoint.files, CONFIG), json_object(checkpoint.files, GENERATION))
    family_name = configs.family_of(config)
    family = FAMILIES[family_name]
    own_class: Any = registry.find_builtin(family.model, "applications")
    if cls is not None and not issubclass(cls, own_class):
        raise ValueError(
            f"'{checkpoint.name}' has model_type={family.model_type!r}, which is no {cls.__name__}. "
            "`mila.applications.from_pretrained` loads it."
        )
    stated = configs.settings_of(config, family, [ignore] if isinstance(ignore, str) else ignore)
    settings = _overridden(stated, keywords)
    head = tasks.head_for(config, family, task, num_labels, labels, cls._task_if_headless if cls else "features")

    paths = checkpoint.weight_files()
    tensors = weights.by_plain_names(tensors_in(paths), family)
    if head.task == "generation":
        _settle_tie(tensors, family, settings, is_chosen="tie_embeddings" in keywords)
    affordable = limits.variable_allowance(sum(path.stat().st_size for path in paths))
    with initializers_waiting():
        with registry.reading_file(affordable), allowance.STEPS.of(_STEPS_A_TENSOR * (len(tensors) + 100)):
            model = (cls or own_class)(family=family_name, task=head.task, labels=head.labels, **settings)
        places = layout.places(model, family, head.task, model._settings())
        new = _new_layers(model, places, tensors) if head.is_new and head.task != "generation" else set()
        quantized = {} if quantization is None else quantized_layers(model, quantization)
        used = weights.assign(places, tensors, family, new, quantized)
        spare = _spare_among(tensors.keys() - used, family, head)
    if spare:
        checkpoint.files[SPARE] = serialized({name: tensors[name] for name in spare})
    if head.is_new:
        config.entries.pop("problem_type", None)
        checkpoint.files[CONFIG] = configs.encoded(config.entries)
    model._take_files(checkpoint.files)
    return model


def _overridden(settings: Settings, keywords: Settings) -> Settings:
    """A new `dropout` also replaces the rates that the checkpoint has of its own, unless they are zero."""
    if "dropout" in keywords:
        settings |= {name: None for name, rate in settings.items() if name.endswith("_dropout") and rate}
    return settings | keywords


def _settle_tie(tensors: dict[str, Stored], family: Family, settings: Settings, is_chosen: bool) -> None:
    """A tied table may be stored under either of its names, or under both."""
    head = family.tasks["generation"].names["head"]
    table = family.names_for(settings)["token_embedding"] + ".weight"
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
    if model.head is None:
        return set()
    *earlier, last = layers_from(model.head)
    lacking = {place.holder for place in places if place.name not in tensors}
    return {last} | {layer for layer in earlier if layer in lacking}


def _spare_among(unused: set[str], family: Family, head: tasks.HeadChoice) -> set[str]:
    """The tensors that are kept, to be written back. Each of the others must be known to serve no purpose here."""
    spare = {name for name in unused if configs.matches(family.spare + family.tasks[head.task].spare, name)}
    passed_over = list(family.dropped)
    if head.is_new:
        old_heads = {name.removesuffix(".weight") for task in family.tasks.values() for name in task.names.values()}
        passed_over += [rf"{re.escape(name)}\..*" for name in old_heads]
    if extra := sorted(name for name in unused - spare if not configs.matches(passed_over, name)):
        raise ValueError(
            f"The checkpoint has {len(extra)} tensors that its config has no use for, such as '{extra[0]}'."
        )
    return spare

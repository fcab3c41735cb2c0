"""config.json: from its keys to a family and settings, and back."""

import json
import re
from collections.abc import Collection, Iterable, Sequence

from mila import registry
from mila.applications.hub.families import FAMILIES
from mila.applications.hub.family import Config, Family, Settings
from mila.applications.preprocessors.files import Json

_OF_THE_FILE = "_.* (torch_)?dtype .*_version unsloth_.* num_labels label2id id2label architectures"
"""Patterns of keys that say nothing true of the next file."""
_OF_RUNNING = """
    model_type use_cache return_dict output_(past|attentions|hidden_states|scores) torchscript use_bfloat16
    tf_legacy_loss gradient_checkpointing chunk_size_feed_forward (attn|cache)_implementation is_encoder_decoder
    finetuning_task problem_type task_specific_params prefix name_or_path
"""
_OF_OTHER_LIBRARIES = r".*_token_ids? tokenizer_class transformers\.js_config sbert_.* sentence_transformers model_name"
_OF_GENERATION = """
    (max|min)_length do_sample early_stopping num_beam(s|_groups) temperature (top|typical)_[kp]
    (repetition|length|diversity)_penalty (encoder_)?no_repeat_ngram_size bad_words_ids num_return_sequences
    return_dict_in_generate remove_invalid_values (begin_)?suppress_tokens forced_decoder_ids
"""
"""Older releases of `transformers` kept these in config.json."""
_INERT = tuple(f"{_OF_THE_FILE} {_OF_RUNNING} {_OF_OTHER_LIBRARIES} {_OF_GENERATION}".split())
_SUPPORTED = {
    "pruned_heads": ({},),
    "is_decoder": (False,),
    "add_cross_attention": (False,),
    "tie_encoder_decoder": (False,),
}
_REASONS = {
    "auto_map": "names code of its own in `auto_map`, and mila never runs such code",
    "quantization_config": "has a `quantization_config`, and mila reads only weights that are floats",
}


def matches(patterns: Iterable[str], name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def family_of(config: Config) -> str:
    stated = config.entries.get("model_type", "timm_wrapper" if "pretrained_cfg" in config.entries else None)
    fitting = [name for name, family in FAMILIES.items() if family.model_type == stated]
    if not fitting:
        known = ", ".join(sorted({family.model_type for family in FAMILIES.values()}))
        raise ValueError(f"The checkpoint has model_type={stated!r}, but mila knows only {known}.")
    for name in fitting:
        if any(task.architecture == config.architecture for task in FAMILIES[name].tasks.values()):
            return name
    return fitting[0]


def settings_of(config: Config, family: Family, ignore: Collection[str]) -> Settings:
    """Every key is followed, or is known to change nothing, or raises. One that is null is switched off."""
    try:
        settings = family.read(config)
    except (TypeError, AttributeError, KeyError, ZeroDivisionError) as error:
        raise ValueError(f"The config has a value of the wrong kind: {error}.") from None
    supported = _SUPPORTED | dict(family.supported)
    for key, value in config.entries.items():
        if value is None or key in config.asked or key in ignore or matches(_INERT + family.inert, key):
            continue
        if key not in supported:
            reason = _REASONS.get(key, f"has the setting {key}={value!r:.60}, which mila does not know")
            raise ValueError(f"The checkpoint {reason}. If the model is right without it, pass `ignore=[{key!r}]`.")
        if value not in supported[key]:
            choices = " or ".join(map(repr, supported[key]))
            raise ValueError(f"The checkpoint asks for {key}={value!r:.60}, but mila supports only {choices}.")
    return settings


def written(before: Json, family: Family, task: str, settings: Settings, labels: Sequence[str] | None) -> Json:
    """The config of a model. What mila did not read of the one that it came with is passed on."""
    old = Config(before)
    family.read(old)
    outdated = old.asked | {key for key in before if matches(_OF_THE_FILE.split(), key)}
    entries = {key: value for key, value in before.items() if key not in outdated}
    entries |= {"architectures": [family.tasks[task].architecture], "model_type": family.model_type}
    if labels is not None:
        entries |= {"id2label": dict(enumerate(labels)), "label2id": {name: n for n, name in enumerate(labels)}}
    return entries | family.write({**settings, "labels": labels})


def encoded(entries: Json) -> bytes:
    return json.dumps(registry.serialize(entries), indent=2).encode()

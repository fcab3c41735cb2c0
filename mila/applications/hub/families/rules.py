"""Rules that several families share."""

from typing import Any

from mila import checks
from mila.applications.hub.family import Config, Rule, Settings
from mila.applications.preprocessors.files import Json

POOLER = r"pooler\.dense\..*"
_ACTIVATIONS = {
    "gelu": ("gelu", False),
    "gelu_python": ("gelu", False),
    "gelu_new": ("gelu", True),
    "gelu_pytorch_tanh": ("gelu", True),
    "gelu_fast": ("gelu", True),
    "relu": ("relu", False),
    "silu": ("silu", False),
    "swish": ("silu", False),
}


def activation_named(key: str, name: Any) -> Settings:
    kind, is_approximate = _ACTIVATIONS[checks.one_of("The checkpoint", key, name, _ACTIVATIONS)]
    return {"activation": kind, "approximate_gelu": is_approximate}


def name_of_activation(settings: Settings) -> str:
    kind: str = settings["activation"]
    return "gelu_new" if kind == "gelu" and settings["approximate_gelu"] else kind


def activation(key: str, default: str) -> Rule:
    return Rule(
        lambda config: activation_named(key, config.get(key, default)),
        lambda settings: {key: name_of_activation(settings)},
    )


def dropouts(main: tuple[str, float], **others: tuple[str, float | None]) -> Rule:
    """A rate that equals `dropout` is left to follow it."""

    def read(config: Config) -> Settings:
        rate = config.get(*main)
        rates = {name: config.get(*key) for name, key in others.items()}
        return {"dropout": rate} | {name: None if own == rate else own for name, own in rates.items()}

    def write(settings: Settings) -> Json:
        rate = settings["dropout"]
        rates = {key: settings[name] for name, (key, _) in others.items()}
        return {main[0]: rate} | {key: rate if own is None else own for key, own in rates.items()}

    return Rule(read, write)


def special_tokens(start: str) -> Rule:
    """generation_config.json has the last word on those that start and stop."""

    def read(config: Config) -> Settings:
        first, stops = (config.generation.get(key, config.get(key)) for key in (start, "eos_token_id"))
        if not isinstance(stops, list):
            stops = [] if stops is None else [stops]
        padding = config.get("pad_token_id")
        return {"start_token": first, "stop_tokens": stops, "pad_token": None if padding == -1 else padding}

    def write(settings: Settings) -> Json:
        ends = list(settings["stop_tokens"])
        stops = ends[0] if len(ends) == 1 else ends or None
        return {start: settings["start_token"], "eos_token_id": stops, "pad_token_id": settings["pad_token"]}

    return Rule(read, write)

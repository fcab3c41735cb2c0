"""Keeps a stored model's predictions where mila's defaults differ from those that it was saved under.

The config of each model from a file of Keras or of format version 1 passes through `preprocessing` and `masks`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mila import registry
from mila.saving import configs
from mila.saving.configs import Config

MODELS = ("Functional", "Model", "Sequential")


@dataclass(frozen=True)
class Origin:
    """What wrote a config."""

    keras_version: tuple[int, ...]
    format_version: int | None
    """None if Keras wrote it, and in JSON that does not say."""

    @property
    def is_older(self) -> bool:
        """Whether it is Keras or format version 1, which had other defaults and found fewer layers."""
        return self.format_version in (None, 1)


def entries(config: Config) -> Iterator[Config]:
    """The entry of a model, and at any depth those of its layers, recorded ops, initializers and the like."""
    for _, entry in configs.dicts(config):
        if isinstance(entry.get("class_name"), str) and isinstance(entry.get("config"), dict):
            yield entry


def is_users(entry: Config) -> bool:
    name, module = entry["class_name"], entry.get("module")
    if name.startswith("__") or name in MODELS:
        return False
    return str(module).partition(".")[0] not in ("keras", "mila") if module else not registry.find_builtin(name)

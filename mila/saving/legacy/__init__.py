"""Translates what older releases of Keras and of mila wrote into what today's would."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from mila.saving import configs
from mila.saving.configs import Config
from mila.saving.legacy import defaults, images, models

Version: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Origin:
    """What wrote a config."""

    keras_version: Version
    format_version: int | None
    """None if Keras wrote it, and in JSON that does not say."""
    is_theano: bool = False

    @property
    def is_older(self) -> bool:
        """Whether it is Keras or format version 1, which had other defaults and found fewer layers."""
        return self.format_version in (None, 1)


def parse_version(text: str) -> Version:
    """`2.2.4-tf` -> `(2, 2, 4)`."""
    numbers = tuple(int(number) for number in re.findall(r"\d{1,4}", str(text))[:3])
    if not numbers:
        raise ValueError(f"Its `keras_version` is {text!r:.40}, which is not a version.")
    return numbers


def upgrade_model(config: Config, origin: Origin) -> Config:
    if origin.keras_version < (3,):
        config = models.upgrade(config, generation=max(origin.keras_version[0], 1))
        images.state_data_formats(config)
        if origin.is_theano:
            images.mark_theanos_padding(config, origin.keras_version)
    elif origin.keras_version < (3, 16):
        _drop_default_training(config)
    if origin.is_older:
        defaults.upgrade(config)
    if origin.format_version is not None:
        defaults.keep_channels_last(config)
    return config


def _drop_default_training(config: Config) -> None:
    """Calls used to record the default of `training`, which `fit` and `predict` then overrode. Now it would hold."""
    for _, entry in configs.dicts(config):
        if "inbound_nodes" in entry and "layers" not in entry["config"] and entry["class_name"] != "BatchNormalization":
            default = entry["class_name"].startswith("Random")
            for call in entry["inbound_nodes"]:
                if call["kwargs"].get("training") is default:
                    del call["kwargs"]["training"]

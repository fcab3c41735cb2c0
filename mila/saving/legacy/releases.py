"""Which translations a release's files need."""

import json
import re
from typing import TypeAlias

from mila.saving import configs
from mila.saving.configs import Config
from mila.saving.legacy import defaults, masks, models, preprocessing
from mila.saving.legacy.defaults import Origin

Version: TypeAlias = tuple[int, ...]

CURRENT = "3.16.0"
"""The release of Keras whose notation mila's layers take, and its files have."""


def parse_version(text: str) -> Version:
    """`2.2.4-tf` -> `(2, 2, 4)`."""
    numbers = tuple(int(number) for number in re.findall(r"\d{1,4}", str(text))[:3])
    if not numbers:
        raise ValueError(f"Its `keras_version` is {text!r:.40}, which is not a version.")
    return numbers


def upgrade_model(config: Config, origin: Origin) -> Config:
    if origin.keras_version < (3,):
        config = models.upgrade(config, generation=max(origin.keras_version[0], 1))
    elif origin.keras_version < (3, 16):
        _drop_default_training(config)
    if origin.is_older:
        _sort_input_keys(config)
        preprocessing.upgrade(config, origin)
        masks.upgrade(config, origin)
    return config


def _sort_input_keys(config: Config) -> None:
    """A list of arrays was paired with a dict of inputs by its sorted keys, rather than in the order given."""
    for entry in defaults.entries(config):
        if "input_layers" in entry["config"]:
            entry["config"]["input_layers"] = json.loads(json.dumps(entry["config"]["input_layers"], sort_keys=True))


def _drop_default_training(config: Config) -> None:
    """Calls used to record the default of `training`, which `fit` and `predict` then overrode. Now it would hold."""
    for _, entry in configs.dicts(config):
        if "inbound_nodes" in entry and "layers" not in entry["config"] and entry["class_name"] != "BatchNormalization":
            for call in entry["inbound_nodes"]:
                if call["kwargs"].get("training") is entry["class_name"].startswith("Random"):
                    del call["kwargs"]["training"]

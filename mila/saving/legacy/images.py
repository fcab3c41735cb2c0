"""What the configs of Keras 1 and 2 left to the settings and the backend of the machine that ran them."""

import re

from mila import registry
from mila.ops.structured.geometry import THEANO_PADDING
from mila.registry import marks
from mila.registry.configurable import own_arguments
from mila.saving.configs import Config
from mila.saving.legacy.defaults import entries

_OF_IMAGES = re.compile(r"[23]D")


def state_data_formats(config: Config) -> None:
    """A layer of images that names no format, as `ZeroPadding2D` once did not, had that of the model's others.

    One of steps, and `Flatten`, always had the channels last before they took the argument.
    """
    layers = [entry for entry in entries(config) if _takes_data_format(entry["class_name"])]
    stated = {entry["config"].get("data_format") for entry in layers if _OF_IMAGES.search(entry["class_name"])}
    for entry in layers:
        is_first = "channels_first" in stated and _OF_IMAGES.search(entry["class_name"])
        entry["config"].setdefault("data_format", "channels_first" if is_first else "channels_last")


def _takes_data_format(class_name: str) -> bool:
    cls = None if registry.get_registered_object(class_name) else registry.find_builtin(class_name, "layers")
    return isinstance(cls, type) and "data_format" in own_arguments(cls)


def mark_theanos_padding(config: Config, version: tuple[int, ...]) -> None:
    for entry in entries(config):
        if entry["config"].get("padding") == "same" or entry["class_name"] == "ConvLSTM2D":  # Which pads its state.
            if entry["class_name"].startswith("AveragePooling") and (2, 0, 4) <= version < (2, 1, 5):
                raise ValueError(
                    f"'{entry['config'].get('name')}' counts its padding in its averages, as that release of Keras did "
                    "on Theano. Build the model with a `ZeroPadding` layer there, and call `load_weights`."
                )
            marks.add(entry, THEANO_PADDING)

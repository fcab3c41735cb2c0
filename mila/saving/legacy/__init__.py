"""Translates what older releases of Keras and of mila wrote into what today's would."""

from mila.saving.legacy.compiling import optimizer_state, upgrade_compile_config
from mila.saving.legacy.models import layer_name
from mila.saving.legacy.releases import CURRENT, Origin, Version, parse_version, upgrade_model
from mila.saving.legacy.weights import upgrade_weights

__all__ = [
    "CURRENT",
    "Origin",
    "Version",
    "layer_name",
    "optimizer_state",
    "parse_version",
    "upgrade_compile_config",
    "upgrade_model",
    "upgrade_weights",
]

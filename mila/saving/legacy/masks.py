"""Keeps what masks and casts did in files of Keras and of format version 1.

There, only layers passed masks on, `go_backwards` left them unreversed, `GlobalMaxPooling1D` and `GroupNormalization`
ignored them, and ids were read as 16-bit layers had rounded them.
"""

from mila import dtypes, marks
from mila.graph.padding import DECLARED_MASKS_ONLY
from mila.graph.rounding import ROUNDED_IDS
from mila.saving import configs
from mila.saving.configs import Config
from mila.saving.legacy.defaults import MODELS, Origin, entries, is_users


def upgrade(config: Config, origin: Origin) -> None:
    """Marks the model and the models within it. Users' classes may do anything, so they count as a reason to."""
    parts = list(entries(config))
    has_own_code = any(is_users(part) or part["class_name"] == "Lambda" for part in parts)
    settings = [(key, value) for _, found in configs.dicts(config) for key, value in found.items()]
    has_masks = any(key.endswith(("mask", "mask_zero")) and value for key, value in settings if "mask" in str(key))
    has_halves = any(isinstance(value, str) and value.endswith(dtypes.HALVES) for _, value in settings)
    names = {part["class_name"] for part in parts}
    for part in parts:
        if part is config or part["class_name"] in MODELS or is_users(part):
            if has_own_code or has_masks or "Masking" in names:
                marks.add(part, DECLARED_MASKS_ONLY)
            if has_halves:
                marks.add(part, ROUNDED_IDS)

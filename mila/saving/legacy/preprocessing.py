"""Keeps what preprocessing layers did in files of Keras and of format version 1.

There, only ASCII was lowercased, a given variance of zero stayed zero, and float32 could merge boundaries or ids.
"""

from mila import marks, registry
from mila.layers.preprocessing.adapting import AS_IN_KERAS
from mila.saving.configs import Config
from mila.saving.legacy.defaults import Origin, entries

_CHANGED = ("Discretization", "IntegerLookup", "Normalization", "TextVectorization")


def upgrade(config: Config, origin: Origin) -> None:
    """Marks those layers, and users' classes, which may make such layers themselves."""
    for entry in entries(config):
        if entry["class_name"] in _CHANGED or _is_users(entry):
            marks.add(entry, AS_IN_KERAS)


def _is_users(entry: Config) -> bool:
    name, module = entry["class_name"], entry.get("module")
    if name.startswith("__") or name == "Functional":
        return False
    return str(module).partition(".")[0] not in ("keras", "mila") if module else not registry.find_builtin(name)

"""Keeps what preprocessing layers did in files of Keras and of format version 1.

There, only ASCII was lowercased, a given variance of zero stayed zero, and float32 could merge boundaries or ids.
"""

from mila import marks
from mila.layers.preprocessing.adapting import AS_IN_KERAS
from mila.saving.configs import Config
from mila.saving.legacy.defaults import Origin, entries, is_users

_CHANGED = ("Discretization", "IntegerLookup", "Normalization", "TextVectorization")


def upgrade(config: Config, origin: Origin) -> None:
    """Marks those layers, and users' classes, which may make such layers themselves."""
    for entry in entries(config):
        if entry["class_name"] in _CHANGED or is_users(entry):
            marks.add(entry, AS_IN_KERAS)

"""Keeps what preprocessing layers did in files of Keras and of format version 1.

`upgrade` changes a model's config in place. It is in Keras 3's notation by then, and `defaults.entries` walks it. Old
behaviour is written into it in one of two ways, and both last through saving, `get_config` and `clone_model`:

- An argument of a built-in class. If Keras lacks it, the class lists it in `_mila_arguments`.
- A mark, on any entry: `mila.marks.add(entry, name)`. Afterwards `name in marks.of(x)` holds for the layer, model or
  recorded op. During its constructor, and while a recorded op runs, `name in marks.in_force()` does. Layers that a
  user's class makes itself have no entries: look at the marks of the layers around them. A model's config holds its
  own marks and those of its parts. A lone layer's are in its entry, so a copy of one needs `marks.put`.
"""

from mila.saving.configs import Config
from mila.saving.legacy.defaults import Origin


def upgrade(config: Config, origin: Origin) -> None:
    pass

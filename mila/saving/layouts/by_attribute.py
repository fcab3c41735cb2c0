"""The layout of `.weights.h5`: each layer and optimizer has a group `vars` at its attribute path."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from mila.graph import Variable
from mila.layers import Layer, TextVectorization
from mila.layers.lora.adaptable import Adaptable
from mila.layers.lora.adapting import base_weights
from mila.optimizers import Optimizer
from mila.saving.containers.hdf5 import Array, Group, Reader, Writer, paths_in
from mila.saving.state import paths, quantized
from mila.saving.state.paths import Owner, Owners
from mila.saving.state.restoration import Restoration, overrides_loading

_VARS = re.compile(r"(^|[/\\])vars$")
_PLAIN_SAVERS = Layer.save_own_variables, Adaptable.save_own_variables, Optimizer.save_own_variables


def write(writer: Writer, root: Group, owners: Owners) -> None:
    for path, owner in owners.items():
        store = _store_of(owner, merges=not writer.offsets)
        for place in _places(path, owner) if store else [path]:
            group = root.require_group(paths.join(place, "vars"))
            group.attrs["name"] = owner.name
            for name, value in store.items():
                if isinstance(value, Variable):
                    writer.put_variable(group, name, value)
                else:
                    writer.put(group, name, value)


def _store_of(owner: Owner, merges: bool) -> dict[str, Any]:
    """Where its own method would only read its variables, it is those, so that they can be read one at a time."""
    is_plain = getattr(owner.save_own_variables, "__func__", None) in _PLAIN_SAVERS
    is_merged = merges and isinstance(owner, Adaptable) and owner.lora_enabled
    if is_plain and not is_merged:
        variables = base_weights(owner) if isinstance(owner, Layer) else owner.variables
        return {str(index): variable for index, variable in enumerate(variables)}
    store: dict[str, Any] = {}
    owner.save_own_variables(store)
    return store


def _places(path: str, owner: Owner) -> list[str]:
    """Keras's `TextVectorization` has a lookup within it, which stores the same weights again."""
    return [path, paths.join(path, "_lookup_layer")] if isinstance(owner, TextVectorization) else [path]


def loosely(path: str) -> str:
    """Some releases of Keras wrote backslashes on Windows, or named private attributes where later ones have public.

    In format version 1, the blocks of `GPT2` and `Llama` were of two classes.
    """
    path = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
    path = re.sub(r"\bblocks/(gpt2|llama)_block(?=(_\d+)?\b)", "blocks/block", path)
    return re.sub(r"(^|/)_", r"\1", path)


def numbered(store: Mapping[str, Array]) -> list[Array]:
    return [store[name] for name in sorted(store, key=lambda name: (len(name), name))]


class Stores:
    """The `vars` groups below `root`, by the path of their owner."""

    def __init__(self, reader: Reader, root: Group, lazily: bool) -> None:
        """`lazily` leaves arrays `Unread`, for ranks that have no room for them all."""
        self._reader, self._root, self._lazily = reader, root, lazily
        self._unread = {_VARS.sub("", name): name for name in paths_in(root) if _VARS.search(name)}
        self._loose = {loosely(path): path for path in self._unread}
        self._prefixes = {path[:end] for path in self._loose for end in range(len(path)) if path[end] == "/"}

    def exists(self, path: str) -> bool:
        return not path or loosely(path) in self._loose or loosely(path) in self._prefixes

    def take(self, path: str) -> dict[str, Array]:
        name = self.pass_over(path)
        return {} if name is None else self._reader.arrays(self._root[name], self._lazily)

    def pass_over(self, path: str) -> str | None:
        """Counts it as read, and returns the name of its group."""
        return self._unread.pop(path if path in self._unread else self._loose.get(loosely(path), path), None)

    def unread(self) -> list[str]:
        return [path for path, name in self._unread.items() if len(self._root[name])]

    def has_further_rescaling(self, owners: Owners) -> bool:
        """Whether some model had more `Rescaling` layers when it was saved than the one or more that it has now."""
        return any(re.search(r"rescaling_\d+$", path) and path.rpartition("_")[0] in owners for path in self._unread)

    def starts_with_count(self, path: str) -> bool:
        """As an optimizer's variables do, with its steps."""
        first = self._root[self._unread[path]].get("0")
        return first is not None and first.shape == () and first.dtype.kind in "iu"


def read_layers(
    stores: Stores, layers: Iterable[Layer], owners: Owners, restoration: Restoration, follows_codes: bool
) -> None:
    """With `follows_codes`, a layer becomes quantized if its arrays are. Keras's configs omit some such layers."""
    located = {owner: path for path, owner in owners.items() if isinstance(owner, Layer)}
    for layer in dict.fromkeys([*layers, *located]):
        copies = [stores.take(place) for place in _places(located[layer], layer)] if layer in located else [{}]
        store = copies[0]
        if follows_codes:
            quantized.follow(layer, numbered(_whole(store)))
        if overrides_loading(layer):
            restoration.call(layer, partial(layer.load_own_variables, _whole(store)))
        else:
            restoration.set_weights(layer, base_weights(layer), numbered(store))


def _whole(store: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.asarray(array) for name, array in store.items()}

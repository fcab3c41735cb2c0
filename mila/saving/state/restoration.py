"""Makes a load all or nothing: everything is read and checked before the first variable changes."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mila import naming
from mila.graph import Variable, meetings, sharding, shards
from mila.interrupts import uninterrupted
from mila.layers import Layer
from mila.layers.lora.adaptable import Adaptable
from mila.saving.containers.hdf5 import Array, Unread
from mila.saving.state import quantized


def overrides_loading(layer: Layer) -> bool:
    return type(layer).load_own_variables not in (Layer.load_own_variables, Adaptable.load_own_variables)


class Restoration:
    """The changes that a file will make to a model."""

    def __init__(self, filename: str, skip_mismatch: bool) -> None:
        self.filename = filename
        self.skip_mismatch = skip_mismatch
        self.complete = True
        """Whether the file has values for the whole model, so that the state of its training applies too."""
        self.values: dict[Variable, Array] = {}
        """That of a sharded variable may be `Unread`. It has been checked, and is read again when its turn comes."""
        self._attributes: list[tuple[object, str, object]] = []
        self._hooks: list[tuple[Layer, Callable[[], object]]] = []

    def warn(self, message: str) -> None:
        warnings.warn(f"'{self.filename}': {message}", stacklevel=2)

    def mismatch(self, message: str, skipped: str = " It keeps its weights.") -> None:
        if not self.skip_mismatch:
            raise ValueError(
                f"{message} Build the model as it was saved, or call `load_weights` with `skip_mismatch=True`."
            )
        self.complete = False
        self.warn(message + skipped)

    def set(self, variables: Sequence[Variable], arrays: Sequence[Array]) -> None:
        for variable, array in zip(variables, arrays, strict=True):
            if array.shape != variable.shape or array.dtype.kind in "OSU":
                raise ValueError(f"The value of '{variable.path}' should be numbers of shape {variable.shape}.")
            if variable.shard is None:
                self.values[variable] = variable.accepted(np.asarray(array))
            else:
                variable.accepted(_own_run(array, variable.size))
                self.values[variable] = array

    def set_weights(self, layer: Layer, weights: Sequence[Variable], arrays: Sequence[Array]) -> None:
        who = naming.owner(layer)
        if difference := quantized.difference(weights, arrays):
            if not self.skip_mismatch:
                raise ValueError(f"{who} {difference}")
            return self.mismatch(f"{who} {difference}")
        if len(weights) != len(arrays):
            state = "" if layer.built else ", since it is not built"
            fix = "" if layer.built else " Give the layer around it a `build` method that builds it."
            return self.mismatch(f"{who} has {len(weights)} weights{state}, but the file has {len(arrays)}.{fix}")
        for weight, array in zip(weights, arrays, strict=True):
            if (shape := weight.shape) != array.shape:
                return self.mismatch(f"{who} has shape {shape} for '{weight.path}', but the file has {array.shape}.")
        return self.set(weights, arrays)

    def set_attributes(self, owner: object, attributes: Mapping[str, object]) -> None:
        self._attributes += [(owner, name, value) for name, value in attributes.items()]

    def call(self, layer: Layer, hook: Callable[[], object]) -> None:
        """For a layer that loads itself. Only running its method shows whether the file fits."""
        self._hooks.append((layer, hook))

    def has(self, layer: Layer, weight: Variable) -> bool:
        """Whether this weight of the layer is to be loaded."""
        return weight in self.values or any(layer is hooked for hooked, _ in self._hooks)

    def commit(self) -> None:
        if any(variable.shard is not None for variable in self.values):
            meetings.meet("loading sharded variables")
        with uninterrupted():
            self._run_hooks()
            for variable, array in self.values.items():
                shards.own_part(variable).assign(array if variable.shard is None else _own_run(array, variable.size))
            shards.rejoin(self.values)
            for owner, name, value in self._attributes:
                setattr(owner, name, value)

    def _run_hooks(self) -> None:
        before = {weight: weight.numpy() for layer, _ in self._hooks for weight in layer.weights}
        try:
            for layer, hook in self._hooks:
                try:
                    hook()
                except Exception as error:
                    self.mismatch(f"{naming.owner(layer)} cannot load what the file has for it: {error!r}.")
        except BaseException:
            for weight, array in before.items():
                weight.assign(array)
            raise


def _own_run(array: Array | Unread, size: int) -> Array:
    if isinstance(array, Unread):
        return sharding.padded(array.read(sharding.own_range(size)), size)
    return sharding.run_of_array(array)

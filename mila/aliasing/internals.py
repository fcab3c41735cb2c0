"""What KerasHub, KerasTuner and SciKeras import from `keras.src`, which is private to Keras."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from mila import (
    activations,
    backend,
    callbacks,
    constraints,
    distribution,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    registry,
    regularizers,
    saving,
    utils,
)
from mila.data.table import batch_of
from mila.graph import Tensor
from mila.graph.scope import scope
from mila.losses.loss import LossFunctionWrapper
from mila.saving import places
from mila.saving.containers import hdf5


def get_keras_mask(x: object) -> Any:
    return getattr(x, "_keras_mask", None)


def set_keras_mask(x: Tensor, mask: Any) -> None:
    x._keras_mask = None if mask is None else ops.convert_to_tensor(mask)


def in_data_pipeline() -> bool:
    """There, KerasHub's preprocessors give NumPy arrays."""
    return scope.draws is not None


def class_weight_to_sample_weights(y: NDArray[Any], class_weight: Mapping[int, float]) -> Any:
    """KerasHub asks for those of each batch if `grain` is installed. They are those of `fit`."""
    _, _, weights = batch_of(y, y, class_weight=class_weight, is_all=False)
    return weights


class H5IOStore:
    """Groups of arrays in an HDF5 file, as KerasHub keeps LoRA's factors. `close` writes them all or none."""

    def __init__(self, path: places.PathLike, mode: str = "r") -> None:
        self._path, self._writes = path, mode == "w"
        self._groups: dict[str, dict[str, Any]] = {}

    def make(self, name: str) -> dict[str, Any]:
        return self._groups.setdefault(name, {})

    def get(self, name: str) -> dict[str, NDArray[Any]]:
        with open(self._path, "rb") as stream, hdf5.reading(stream) as reader:
            return reader.arrays(reader.root[f"{name}/vars"])

    def close(self) -> None:
        if self._writes:
            with places.replacing(self._path, (".h5",), overwrite=True) as stream, hdf5.writing(stream) as writer:
                for name, arrays in self._groups.items():
                    group = writer.root.create_group(f"{name}/vars")
                    for key, array in arrays.items():
                        writer.put(group, key, array)


def _public(module: ModuleType) -> dict[str, object]:
    return {name: getattr(module, name) for name in module.__all__}


_AS_THEY_ARE = activations, callbacks, constraints, initializers, layers, metrics, models, ops, optimizers, regularizers

SOURCES: dict[str, object] = {
    **{module.__name__.removeprefix("mila."): _public(module) for module in _AS_THEY_ARE},
    "backend": _public(backend) | {"get_keras_mask": get_keras_mask, "set_keras_mask": set_keras_mask},
    "distribution": {"distribution_lib": _public(distribution)},
    "losses": _public(losses) | {"losses": {"LossFunctionWrapper": LossFunctionWrapper}},
    "saving": {
        **_public(saving),
        "saving_lib": _public(saving) | {"H5IOStore": H5IOStore},
        # In safe mode, a tokenizer refuses to read the file that a stranger's config names.
        "serialization_lib": _public(saving) | {"in_safe_mode": registry.is_deserializing},
    },
    "trainers": {
        "data_adapters": {"data_adapter_utils": {"class_weight_to_sample_weights": class_weight_to_sample_weights}}
    },
    "utils": _public(utils) | {"backend_utils": {"in_grain_data_pipeline": in_data_pipeline}},
}

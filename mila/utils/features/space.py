"""The layer that joins the features' layers, and adapts them in one pass."""

from collections.abc import Iterable, Mapping, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

from mila import checks, dtypes, layers, registry, saving, tree
from mila.layers import KerasTensor, Layer, symbolic
from mila.layers.parts import Part
from mila.registry.configurable import Configurable
from mila.saving.places import PathLike
from mila.utils.features import kinds, reading
from mila.utils.features.kinds import KINDS, Cross, Feature, TFDIdentity, layer_name
from mila.utils.progbar import Progbar

_SPOOLED_IN_MEMORY = 64 << 20


class _Symbols(Part):
    """Kept so that every caller gets the same ones."""

    is_copied = False
    inputs: dict[str, KerasTensor] | None = None
    encoded: Any = None


class FeatureSpace(Layer):
    """Encodes the columns of a table: a DataFrame, or a dict that holds a batch or a single sample.

    `features` maps each column's name to a kind, such as `"float_normalized"` or `FeatureSpace.string_hashed(64)`.
    `crosses` lists tuples of those names, or results of `FeatureSpace.cross`. The output has the features and then
    the crosses, each in the order of their names: side by side, or with `output_mode="dict"` by name.
    """

    reads_text = reads_columns = True
    _convert_input_args = False

    def __init__(
        self,
        features: Mapping[str, Feature | str],
        output_mode: str = "concat",
        crosses: Iterable[Cross | Sequence[str]] | None = None,
        crossing_dim: int = 32,
        hashing_dim: int = 32,
        num_discretization_bins: int = 32,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not isinstance(features, Mapping) or not features or not all(isinstance(key, str) for key in features):
            raise ValueError(f"FeatureSpace needs `features` to map names to kinds, but got {features!r:.80}.")
        self.output_mode = checks.one_of(self, "output_mode", output_mode, ("concat", "dict"))
        self.crossing_dim, self.hashing_dim = crossing_dim, hashing_dim
        self.num_discretization_bins = num_discretization_bins
        self.features = {name: self._feature_of(name, kind) for name, kind in features.items()}
        self.crosses = [cross if isinstance(cross, Cross) else Cross(cross, crossing_dim) for cross in crosses or ()]
        for cross in self.crosses:
            for crossed in cross.feature_names:
                checks.one_of(f"The cross {cross.name!r}", "feature_names", crossed, features)
            if cross.name in features:
                raise ValueError(f"FeatureSpace has both a feature and a cross named {cross.name!r}. Rename the first.")
        self.preprocessors = {name: feature.preprocessor for name, feature in self.features.items()}
        self.crossers = {x.name: layers.HashedCrossing(x.crossing_dim, name=layer_name(x.name)) for x in self.crosses}

    feature, cross = staticmethod(kinds.feature), staticmethod(kinds.cross)
    float = staticmethod(kinds.float_as_given)
    float_rescaled = staticmethod(kinds.float_rescaled)
    float_normalized = staticmethod(kinds.float_normalized)
    float_discretized = staticmethod(kinds.float_discretized)
    integer_categorical = staticmethod(kinds.integer_categorical)
    string_categorical = staticmethod(kinds.string_categorical)
    integer_hashed = staticmethod(kinds.integer_hashed)
    string_hashed = staticmethod(kinds.string_hashed)

    def _feature_of(self, name: str, kind: Feature | str) -> Feature:
        if isinstance(kind, Feature):
            return kind
        make, bins = KINDS[checks.one_of(self, f"features[{name!r}]", kind, KINDS)]
        return make(getattr(self, bins), name=name) if bins else make(name=name)

    def adapt(self, dataset: Any, verbose: int = 1) -> None:
        """Learns from a DataFrame, a dict of columns, or an iterable of batches or samples, with or without labels.

        It reads them once. Beyond 64 MiB, the columns that it needs wait in a temporary file.
        """
        learning = {name: feature for name, feature in self.features.items() if feature.learns}
        shapes = dict.fromkeys(self.features, (1,))
        with SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as file:
            spools: dict[Any, reading.Spool] = {
                feature.preprocessor: reading.Spool(file) for feature in learning.values()
            }
            for batch in reading.batches_of(self._owner, learning, dataset) if learning else ():
                for name, column in batch.items():
                    spools[self.preprocessors[name]].append(column)
                    shapes[name] = column.shape[1:]
            bar = Progbar(len(spools), verbose=verbose if spools else 0, unit_name="feature")
            for layer, spool in spools.items():
                try:
                    layer.adapt(spool)
                except ValueError as error:
                    names = [name for name in learning if self.preprocessors[name] is layer]
                    raise ValueError(f"{self._owner} cannot learn the features {names}. {error}") from error
                bar.add(1)
        _Symbols.of(self).encoded = None
        symbols = {name: KerasTensor((None, *shapes[name]), x.dtype) for name, x in self.features.items()}
        symbolic.infer(self._encoded, (symbols,), {})
        self.built = True

    def __call__(self, data: Any, **kwargs: Any) -> Any:
        self._require_adapted()
        return super().__call__(reading.columns_of(self._owner, self.features, data), **kwargs)

    def call(self, data: dict[str, Any]) -> Any:
        columns = {name: reading.conformed(self._owner, name, x, data[name]) for name, x in self.features.items()}
        rows = {name: x.shape[0] for name, x in columns.items()}
        if max(rows.values()) != min(rows.values()):
            raise ValueError(f"{self._owner} needs as many rows of each feature, but got {rows}.")
        encoded = self._encoded(columns)
        return tree.map_structure(lambda x: x[0], encoded) if reading.is_sample(data) else encoded

    def _encoded(self, columns: dict[str, Any]) -> Any:
        """Only layers work on the columns, so that on symbols they become a graph which Keras can open too."""
        found = {}
        for name, feature in sorted(self.features.items()):
            x = columns[name]
            if feature.refuses_nan:
                x = TFDIdentity(name, name=layer_name(name, "check"))(x)
            found[name] = feature.preprocessor(x)
        encoded = {
            name: self._output(name, self.features[name], self.preprocessors[name], x) for name, x in found.items()
        }
        for cross in sorted(self.crosses, key=lambda cross: cross.name):
            for name in cross.feature_names:
                if dtypes.is_float(found[name].dtype):
                    raise ValueError(f"{self._owner} cannot cross the floats of {name!r}. Use `float_discretized`.")
            ids = self.crossers[cross.name]([found[name] for name in cross.feature_names])
            encoded[cross.name] = self._output(cross.name, cross, self.crossers[cross.name], ids)
        if self.output_mode == "dict":
            return encoded
        return layers.concatenate([*encoded.values()], dtype=self.dtype, name=f"{self.name}_concatenate")

    def _output(self, name: str, spec: Feature | Cross, layer: Layer, x: Any) -> Any:
        if spec.output_mode == "one_hot":
            if (count := kinds.id_count(layer)) is None or not dtypes.is_integer(x.dtype):
                raise ValueError(
                    f"{self._owner} cannot one-hot encode {name!r}, since its layer gives no known number of ids. "
                    "Give that feature output_mode='float' or 'int'."
                )
            return layers.CategoryEncoding(count, dtype=self.dtype, name=layer_name(name, "one_hot"))(x)
        if self.output_mode == "concat" and spec.output_mode == "int" and dtypes.is_integer(x.dtype):
            raise ValueError(
                f"{self._owner} cannot concatenate the ids of {name!r}. Give that feature output_mode='one_hot', or "
                "the FeatureSpace output_mode='dict'."
            )
        return x

    def _require_adapted(self) -> None:
        if waiting := [name for name, feature in self.features.items() if not feature.is_ready]:
            raise ValueError(f"{self._owner} has not learned the features {waiting[:12]}. Call `adapt(data)` first.")

    def get_inputs(self) -> dict[str, KerasTensor]:
        """An `Input` of shape `(1,)` for each feature."""
        self._require_adapted()
        symbols = _Symbols.of(self)
        symbols.inputs = symbols.inputs or {
            name: layers.Input((1,), dtype=x.dtype, name=layer_name(name)) for name, x in self.features.items()
        }
        return dict(symbols.inputs)

    def get_encoded_features(self) -> Any:
        """The symbolic output for `get_inputs()`."""
        symbols = _Symbols.of(self)
        if symbols.encoded is None:
            symbols.encoded = self._encoded(self.get_inputs())
        return symbols.encoded

    def save(self, filepath: PathLike) -> None:
        """Saves it as a `.keras` or an `.h5` file, for `load_model`."""
        saving.save_model(self, filepath)

    def get_config(self) -> dict[str, Any]:
        """Its constructor, like Keras's, takes nothing else."""
        return Configurable.get_config(self)

    def get_build_config(self) -> dict[str, Any] | None:
        """That of each feature's layer, once it is adapted."""
        is_adapted = all(feature.is_ready for feature in self.features.values())
        return {name: layer.get_build_config() for name, layer in self.preprocessors.items()} if is_adapted else None

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        """The features' layers are built from their own configs."""
        self.built = bool(config)


for family in ("utils", "layers"):
    registry.register_builtins(family, {"FeatureSpace": FeatureSpace})

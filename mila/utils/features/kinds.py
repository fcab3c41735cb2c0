"""What a `FeatureSpace` does with one column, or with a cross of several."""

from collections.abc import Callable, Sequence
from typing import Any

from mila import checks, layers, naming, ops, registry
from mila.graph import Tensor
from mila.graph.faults import require
from mila.layers import KerasTensor, Layer
from mila.layers.preprocessing.vocabulary import VocabularyLayer
from mila.registry.configurable import Configurable


class Feature(Configurable):
    """A column of `dtype`, and the layer that encodes it. With `one_hot`, that layer's ids become vectors."""

    _mila_arguments = ("keeps_vocabulary",)

    def __init__(self, dtype: str, preprocessor: Layer, output_mode: str, keeps_vocabulary: bool = False) -> None:
        if not isinstance(preprocessor, Layer):
            raise ValueError(f"A feature's `preprocessor` must be a layer, but got {preprocessor!r}. Try `Lambda`.")
        self.dtype, self.preprocessor = KerasTensor((), dtype).dtype, preprocessor
        self.output_mode = checks.one_of(self, "output_mode", output_mode, ("int", "one_hot", "float"))
        self.keeps_vocabulary = keeps_vocabulary

    @property
    def learns(self) -> bool:
        """Whether its layer adapts, and was not given what it would learn."""
        layer = self.preprocessor
        if isinstance(layer, layers.Normalization):
            return layer.get_config()["mean"] is None
        if isinstance(layer, layers.Discretization):
            return layer.num_bins is not None
        return hasattr(layer, "adapt") and not self.keeps_vocabulary

    @property
    def is_ready(self) -> bool:
        layer = self.preprocessor
        if isinstance(layer, VocabularyLayer):
            return layer._known_size is not None
        if isinstance(layer, layers.Discretization):
            return layer.bin_boundaries is not None
        return layer.built or not self.learns

    @property
    def refuses_nan(self) -> bool:
        """A layer of the user's own may be there to fill it in."""
        plain = TFDIdentity, layers.Identity, layers.Rescaling, layers.Normalization, layers.Discretization
        return type(self.preprocessor) in plain


class Cross(Configurable):
    """The combination of several features' ids, hashed to one of `crossing_dim`."""

    def __init__(self, feature_names: Sequence[str], crossing_dim: int, output_mode: str = "one_hot") -> None:
        if isinstance(feature_names, str) or len(feature_names) < 2:
            raise ValueError(f"A cross takes the names of at least two features, but got {feature_names!r}.")
        self.feature_names = tuple(feature_names)
        self.crossing_dim = checks.integer(self, "crossing_dim", crossing_dim)
        self.output_mode = checks.one_of(self, "output_mode", output_mode, ("int", "one_hot"))

    @property
    def name(self) -> str:
        return "_X_".join(self.feature_names)


class TFDIdentity(Layer):
    """Passes numbers on, and refuses NaN if it knows their `feature`. To Keras, this name means an identity."""

    _mila_arguments = ("feature",)

    def __init__(self, feature: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.feature, self.autocast = feature, False

    def call(self, x: Tensor) -> Tensor:
        if self.feature is not None:
            require(ops.isfinite(x), f"The feature {self.feature!r} holds <value>. Fill or drop such values.", x)
        return x


registry.register_builtins(
    "src.layers.preprocessing.feature_space",
    {"Feature": Feature, "Cross": Cross, "TFDIdentity": TFDIdentity, "TFDConcat": layers.Concatenate},
)


def id_count(layer: Layer) -> int | None:
    """How many ids it can give, if that is known."""
    if isinstance(layer, layers.IntegerLookup | layers.StringLookup):
        return layer._known_size
    if isinstance(layer, layers.Discretization):
        return layer.num_bins or len(layer.bin_boundaries or ()) + 1
    return layer.num_bins if isinstance(layer, layers.Hashing | layers.HashedCrossing) else None


def layer_name(*parts: str) -> str:
    """A column's name may have a slash, and a layer's may not."""
    return "_".join(parts).replace("/", "_")


def _named(name: str | None, kind: str) -> str:
    return layer_name(name or naming.unique(kind), "preprocessor")


def feature(dtype: str, preprocessor: Layer, output_mode: str) -> Feature:
    """A column that any layer encodes. `adapt` leaves alone a vocabulary that the layer has already."""
    return Feature(dtype, preprocessor, output_mode, keeps_vocabulary=bool(getattr(preprocessor, "vocabulary", None)))


def cross(feature_names: Sequence[str], crossing_dim: int, output_mode: str = "one_hot") -> Cross:
    """The combination of several features' ids, hashed to one of `crossing_dim`."""
    return Cross(feature_names, crossing_dim, output_mode)


def float_as_given(name: str | None = None) -> Feature:
    """Numbers as they are."""
    return Feature("float32", layers.Identity(dtype="float32", name=_named(name, "float")), "float")


def float_rescaled(scale: float = 1.0, offset: float = 0.0, name: str | None = None) -> Feature:
    """`x * scale + offset`."""
    return Feature("float32", layers.Rescaling(scale, offset, name=_named(name, "float_rescaled")), "float")


def float_normalized(name: str | None = None) -> Feature:
    """Numbers with a mean of zero and a variance of one."""
    return Feature("float32", layers.Normalization(name=_named(name, "float_normalized")), "float")


def float_discretized(
    num_bins: int | None,
    bin_boundaries: Sequence[float] | None = None,
    output_mode: str = "one_hot",
    name: str | None = None,
) -> Feature:
    """The bin of a number, among `num_bins` that get equal shares of the data, or between `bin_boundaries`."""
    if bin_boundaries is not None and num_bins == len(bin_boundaries) + 1:
        num_bins = None
    layer = layers.Discretization(bin_boundaries, num_bins, name=_named(name, "float_discretized"))
    return Feature("float32", layer, output_mode)


def integer_categorical(
    max_tokens: int | None = None, num_oov_indices: int = 1, output_mode: str = "one_hot", name: str | None = None
) -> Feature:
    """The place of an integer in a vocabulary."""
    layer = layers.IntegerLookup(max_tokens, num_oov_indices, name=_named(name, "integer_categorical"))
    return Feature("int64", layer, output_mode)


def string_categorical(
    max_tokens: int | None = None, num_oov_indices: int = 1, output_mode: str = "one_hot", name: str | None = None
) -> Feature:
    """The place of a string in a vocabulary."""
    layer = layers.StringLookup(max_tokens, num_oov_indices, name=_named(name, "string_categorical"))
    return Feature("string", layer, output_mode)


def integer_hashed(num_bins: int, output_mode: str = "one_hot", name: str | None = None) -> Feature:
    """The bin that an integer hashes to."""
    return Feature("int64", layers.Hashing(num_bins, name=_named(name, "integer_hashed")), output_mode)


def string_hashed(num_bins: int, output_mode: str = "one_hot", name: str | None = None) -> Feature:
    """The bin that a string hashes to."""
    return Feature("string", layers.Hashing(num_bins, name=_named(name, "string_hashed")), output_mode)


KINDS: dict[str, tuple[Callable[..., Feature], str | None]] = {
    "float": (float_as_given, None),
    "float_rescaled": (float_rescaled, None),
    "float_normalized": (float_normalized, None),
    "float_discretized": (float_discretized, "num_discretization_bins"),
    "integer_categorical": (integer_categorical, None),
    "string_categorical": (string_categorical, None),
    "integer_hashed": (integer_hashed, "hashing_dim"),
    "string_hashed": (string_hashed, "hashing_dim"),
}
"""What each name stands for, and the setting of a `FeatureSpace` that gives it its number of bins."""

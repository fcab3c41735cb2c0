"""Small layers with a style's settings, built as they are made."""

from dataclasses import dataclass
from typing import Any, TypeVar

from mila import dtypes, initializers, layers, ops
from mila.activations import ActivationLike
from mila.applications.transformer.style import Style
from mila.dtype_policies import DTypePolicy
from mila.graph import Tensor
from mila.initializers import InitializerLike
from mila.layers.layer import Layer, Shape
from mila.ops.fused.normalization import standardize

L = TypeVar("L", bound=Layer)


@dataclass(frozen=True)
class Parts:
    style: Style
    dtype: DTypePolicy

    def built(self, layer: L, width: int | None = None) -> L:
        layer.build((None, None, width or self.style.width))
        return layer

    def normal(self, scale: float = 1.0) -> InitializerLike:
        spread = scale * self.style.initializer_range
        return initializers.RandomNormal(stddev=spread) if spread else "zeros"

    def dense(
        self,
        name: str,
        units: Any,
        activation: ActivationLike = None,
        *,
        width: int | None = None,
        use_bias: bool | None = None,
        scale: float = 1.0,
    ) -> layers.Dense:
        use_bias = self.style.use_bias if use_bias is None else use_bias
        layer = layers.Dense(units, activation, use_bias, self.normal(scale), dtype=self.dtype, name=name)
        return self.built(layer, width)

    def table(self, name: str, rows: Any, width: int | None = None) -> layers.Embedding:
        layer = layers.Embedding(rows, width or self.style.width, self.normal(), dtype=self.dtype, name=name)
        layer.build((None, None))
        return layer

    def norm(self, name: str, width: int | None = None) -> Layer:
        options: dict[str, Any] = {"epsilon": self.style.epsilon, "dtype": self.dtype, "name": name}
        if self.style.norm == "layer":
            return self.built(layers.LayerNormalization(center=self.style.use_bias, **options), width)
        kind = layers.RMSNormalization if self.style.norm == "rms" else OffsetRMSNormalization
        return self.built(kind(**options), width)

    def dropout(self, own_rate: float | None, name: str = "dropout", **options: Any) -> layers.Dropout:
        return self.built(layers.Dropout(self.style.rate(own_rate), dtype=self.dtype, name=name, **options))


class OffsetRMSNormalization(layers.RMSNormalization):
    """Multiplies by `1 + scale`. In 16 bits, that sum could not be stored without losing most of `scale`."""

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "zeros", autocast=False, name="scale")

    def call(self, x: Tensor) -> Tensor:
        gain = 1 + ops.cast(self.scale, dtypes.accumulator(x.dtype))
        return ops.cast(standardize(x, gain, None, (x.ndim - 1,), self.epsilon, centre=False), self.compute_dtype)

"""Puts integer codes in the place of a layer's kernel or table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mila import naming
from mila.backend.policy import get_context
from mila.graph import Tensor, Variable
from mila.graph.float8.linear import require_support
from mila.interrupts import uninterrupted
from mila.layers.bindings import Bindings
from mila.layers.freezing import Freezer
from mila.layers.layer import Layer
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.bookkeeper import Bookkeeper
from mila.layers.tracking import Tracker
from mila.layers.weights import place
from mila.quantizers import views
from mila.quantizers.configs import Int8QuantizationConfig, QuantizationConfig
from mila.quantizers.integers import Integers
from mila.quantizers.rounding import Rounding, unbiased

if TYPE_CHECKING:
    from mila.layers.quantization.quantizable import Quantizable

_BESIDE_CODES: dict[str, list[tuple[str, str, type[views.View]]]] = {
    role: [
        (f"{role}_scale", f"{role}_scale", views.Scales),
        (f"{role}_zero", zero, views.Zeros),
        ("g_idx", "g_idx", views.Groups),
    ]
    for role, zero in [("kernel", "zero_point"), ("embeddings", "embeddings_zero")]
}
"""Keras's attributes, the names of their weights, and what shows those. Only groups have the last two."""


class Coder:
    """Like an `Adapter`, it keeps nothing itself."""

    def __init__(self, layer: Quantizable) -> None:
        self.layer, self.role, self._adapter = layer, layer.mila_matrix, Adapter(layer)

    def require_possible(self) -> None:
        layer, owner = self.layer, naming.owner(self.layer)
        if not layer.built and not layer.weights:
            raise ValueError(f"{owner} isn't yet built, so it has nothing to quantize. Call it, or its `build`, first.")
        if (config := layer.mila_quantization) is not None:
            name = f"{config.policy_mode}_from_{layer.dtype_policy.source_name}"
            raise ValueError(f"{owner} is already quantized, as '{name}'. Another mode needs its floats.")
        if not self._adapter.has_own_base:
            raise ValueError(f"{owner} has a `{self.role}` that is no weight of its own, so it cannot be quantized.")

    def require_device_for(self, config: QuantizationConfig) -> None:
        """A file does not ask, so that its weights can be had on any device."""
        if config.mode == "float8":
            require_support(self._adapter.base.context or get_context(), naming.owner(self.layer))

    def blank(self, config: QuantizationConfig) -> Integers:
        axes, quantizer = self.layer._matrix_axes(config), config.weight_quantizer
        stated = quantizer and quantizer.axis and [axis % len(axes.shape) for axis in quantizer.axis]
        if stated and sorted(stated) != sorted(axes.order[: len(stated)]):
            raise ValueError(
                f"{naming.owner(self.layer)} has a scale for each of its outputs, so its `weight_quantizer` cannot "
                f"have the axes {stated}. Leave `axis` out."
            )
        return Integers.blank(axes, config, self._adapter.dtype, self._adapter.base.path)

    def encoded(
        self,
        config: QuantizationConfig,
        floats: Tensor | None = None,
        rounding: Rounding = np.rint,
        gains: Variable | None = None,
    ) -> Integers:
        """Of these floats, or the layer's own. One that is about to be loaded is not drawn for that."""
        adapter = self._adapter
        with adapter.beside_base():
            integers = self.blank(config)
            if floats is not None or not adapter.base.is_blank:
                floats = adapter.base_form().dense() if floats is None else floats
                integers.encode(floats, rounding, None if gains is None else gains.numpy())
                for part in integers.parts:
                    place(part)
        return integers

    def conform(self, config: QuantizationConfig, gains: Variable | None = None) -> None:
        """Whatever it is now. One that is not built will be so when it is."""
        if config.mode == "float8":
            Bookkeeper(self.layer).open()
        elif self.role in vars(self.layer):
            self.install(self.encoded(config, gains=gains))
        else:
            self._state(config)

    def merge(self) -> None:
        """Takes in what the factors add, at 8 bits. At 4, keeping that would add much noise."""
        if (integers := self._adapter.integers) is not None and not self._adapter.is_neutral:
            with self._adapter.beside_base():
                floats = self._adapter.form().dense()
            config = integers.config
            if config.bits == 4:
                config = Int8QuantizationConfig(activation_quantizer=config.activation_quantizer)
            self.install(self.encoded(config, floats, unbiased))

    def install(self, integers: Integers) -> None:
        layer, config, old = self.layer, integers.config, self._adapter.base
        folder = old.path.removesuffix(old.name)
        weights: dict[str, views.View | None] = {self.role: views.Codes(integers, old.path)}
        for attribute, name, view in _BESIDE_CODES[self.role]:
            weights[attribute] = view(integers, folder + name) if config.group or view is views.Scales else None
        with uninterrupted(), self._adapter.beside_base():
            for attribute, weight in weights.items():
                if (earlier := vars(layer).get(attribute)) is not None:
                    for holder in (Tracker.of(layer), Freezer.of(layer)):
                        holder.forget(earlier)
                    earlier.retire()
                Layer.__setattr__(layer, attribute, weight)  # Its own class refuses that.
            Bindings.renew(layer)
            self._state(config)

    def _state(self, config: QuantizationConfig) -> None:
        self.layer.quantization_config = config
        self.layer.dtype_policy = f"{config.policy_mode}_from_{self.layer.dtype_policy.source_name}"

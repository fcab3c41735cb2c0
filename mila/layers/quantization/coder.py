"""Puts integer codes in the place of a layer's kernel or table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mila import naming
from mila.backend.policy import get_context
from mila.dtype_policies import DTypePolicy
from mila.graph import Tensor, Variable
from mila.graph.float8.linear import require_support
from mila.interrupts import uninterrupted
from mila.layers.bindings import Bindings
from mila.layers.freezing import Freezer
from mila.layers.layer import Layer
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.bookkeeper import Bookkeeper
from mila.layers.tracking import Tracker
from mila.layers.weights import path_beside, place
from mila.quantizers import views
from mila.quantizers.configs import Int8QuantizationConfig, QuantizationConfig
from mila.quantizers.forms import form_of
from mila.quantizers.integers import Axes, Integers
from mila.quantizers.rounding import Rounding, unbiased

if TYPE_CHECKING:
    from mila.layers.quantization.quantizable import Quantizable

_VIEWS: dict[str, list[tuple[str, str, type[views.View]]]] = {
    "kernel": [
        ("kernel", "kernel", views.Codes),
        ("kernel_scale", "kernel_scale", views.Scales),
        ("kernel_zero", "zero_point", views.Zeros),
        ("g_idx", "g_idx", views.Groups),
    ],
    "embeddings": [
        ("embeddings", "embeddings", views.Codes),
        ("embeddings_scale", "embeddings_scale", views.Scales),
        ("embeddings_zero", "embeddings_zero", views.Zeros),
        ("g_idx", "g_idx", views.Groups),
    ],
    "reverse_embeddings": [
        ("reverse_embeddings", "reverse_embeddings", views.CodesInColumns),
        ("reverse_embeddings_scale", "reverse_embeddings_scale", views.Scales),
        ("reverse_embeddings_zero", "reverse_embeddings_zero", views.FloatZeros),
    ],
}
"""For each matrix: Keras's attributes, their weights' names, and what shows those. Only groups have more than two."""


class Coder:
    """Like an `Adapter`, it keeps nothing itself."""

    def __init__(self, layer: Quantizable) -> None:
        self.layer, self.role, self._adapter = layer, layer.mila_matrix, Adapter(layer)

    def require_possible(self) -> None:
        layer, owner = self.layer, naming.owner(self.layer)
        if not layer.built and not layer.weights:
            raise ValueError(f"{owner} isn't yet built, so it has nothing to quantize. Call it, or its `build`, first.")
        if (config := layer.mila_quantization) is not None:
            name = policy_name(config, layer.dtype_policy)
            raise ValueError(f"{owner} is already quantized, as '{name}'. Another mode needs its floats.")
        if not self._adapter.has_own_base:
            raise ValueError(f"{owner} has a `{self.role}` that is no weight of its own, so it cannot be quantized.")

    def require_device_for(self, config: QuantizationConfig) -> None:
        """A file does not ask, so that its weights can be had on any device."""
        if config.mode == "float8":
            require_support(self._adapter.base.context or get_context(), naming.owner(self.layer))

    def blank(self, config: QuantizationConfig) -> Integers:
        """Codes of the right shapes for its matrix, without values."""
        axes, quantizer = self.layer._matrix_axes(config), config.weight_quantizer
        stated = [axis % len(axes.shape) for axis in quantizer.axis] if quantizer and quantizer.axis else []
        if sorted(stated) != sorted(axes.order[: len(stated)]):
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
    ) -> dict[str, Integers]:
        """Of these floats, or the layer's own, and of its other matrices. By their attributes."""
        adapter = self._adapter
        with adapter.beside_base():
            if floats is None and not adapter.base.is_blank:
                floats = adapter.base_form().dense()
            found = {self.role: _filled(self.blank(config), floats, rounding, gains)}
            for role, weight in self.layer._other_kernels().items():
                spec = views.as_floats(weight)
                blank = Integers.blank(Axes.of_kernel(spec.shape), config, spec.dtype, weight.path)
                found[role] = _filled(blank, None if weight.is_blank else form_of(weight).dense())
        return found

    def conform(self, config: QuantizationConfig, gains: Variable | None = None) -> None:
        """Quantizes the layer as `config` says, whatever it is now. One that is not built will be so when it is."""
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

    def install(self, encoded: dict[str, Integers]) -> None:
        layer, config = self.layer, encoded[self.role].config
        weights: dict[str, views.View | None] = {}
        for role, integers in encoded.items():
            (_, _, codes), *others = _VIEWS[role]
            old = vars(layer)[role]
            weights[role] = codes(integers, old.path)
            for attribute, name, view in others:
                is_needed = config.group or view is views.Scales
                weights[attribute] = view(integers, path_beside(old, name)) if is_needed else None
        with uninterrupted(), self._adapter.beside_base():
            for attribute, weight in weights.items():
                if (earlier := vars(layer).pop(attribute, None)) is not None:
                    for holder in (Tracker.of(layer), Freezer.of(layer)):
                        holder.forget(earlier)
                    earlier.retire()
                if weight is not None:
                    Layer.__setattr__(layer, attribute, weight)  # Its own class refuses that.
            Bindings.renew(layer)
            self._state(config)

    def _state(self, config: QuantizationConfig) -> None:
        self.layer.quantization_config = config
        self.layer.dtype_policy = policy_name(config, self.layer.dtype_policy)


def policy_name(config: QuantizationConfig, source: DTypePolicy) -> str:
    """Of the policy that is quantized in this way, and otherwise computes as `source` does."""
    return f"{config.policy_mode}_from_{source.source_name}"


def _filled(
    integers: Integers, floats: Tensor | None, rounding: Rounding = np.rint, gains: Variable | None = None
) -> Integers:
    """A weight that is about to be loaded has no floats, and is not drawn for this."""
    if floats is not None:
        integers.encode(floats, rounding, None if gains is None else gains.numpy())
        for part in integers.parts:
            place(part)
    return integers

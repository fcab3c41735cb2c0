"""`Quantizable`: Keras's members for quantization, which `Dense`, `EinsumDense` and `Embedding` share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from mila import dtype_policies, registry
from mila.compiler import outdated
from mila.dtype_policies import DTypePolicy, QuantizedDTypePolicy, QuantizedFloat8DTypePolicy
from mila.graph import Variable
from mila.graph.scope import is_recorded, scope
from mila.interrupts import uninterrupted
from mila.layers.lora.adaptable import Adaptable
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.bookkeeper import Bookkeeper
from mila.layers.quantization.coder import Coder, policy_name
from mila.quantizers import configs
from mila.quantizers.configs import (
    AbsMaxQuantizer,
    ConfigLike,
    Float8QuantizationConfig,
    Int4QuantizationConfig,
    QuantizationConfig,
)
from mila.quantizers.forms import Scaled
from mila.quantizers.integers import Axes, Integers

INTEGERS = ("mila_integers.codes", "mila_integers.scales", "mila_integers.zeros")
"""The first parameters of `scaled_linear`."""


class Quantizable(Adaptable):
    """A layer whose `Matrix` can be quantized. Its dtype policy says whether it is, and its config how."""

    def __init__(self, *, quantization_config: QuantizationConfig | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.quantization_config = None if quantization_config is None else configs.resolved(quantization_config)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.build, "quantizes"):
            cls.build = _then_quantized(cls.build)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        integers, ledger = Adapter(self).integers, Bookkeeper(self).ledger
        if name == "dtype_policy":
            value = self._conformed(dtype_policies.get(value))
        elif name == self.mila_matrix and ledger is not None and isinstance(value, Variable):
            value.ledger = ledger
        elif integers and (
            name in (self.mila_matrix, *self._other_kernels())
            or (name == "quantization_config" and value is not integers.config)
        ):
            raise ValueError(f"{self._owner} is quantized, so its `{name}` cannot be replaced. Start from its floats.")
        super().__setattr__(name, value)

    def _conformed(self, policy: DTypePolicy) -> DTypePolicy:
        """As in Keras, a quantized policy quantizes a layer that is built. No policy brings its floats back.

        One of "int4" alone means the block size that the layer has, or else Keras's.
        """
        if isinstance(policy, QuantizedDTypePolicy) and policy.mode == "int4" and self.built:
            current = self.mila_quantization
            blocks = current if isinstance(current, Int4QuantizationConfig) else Int4QuantizationConfig()
            policy = dtype_policies.get(policy_name(blocks, policy))
        if self.mila_quantization is None and self.built and isinstance(policy, QuantizedDTypePolicy):
            if isinstance(policy, QuantizedFloat8DTypePolicy):
                Coder(self).require_possible()
                Bookkeeper(self).open(policy)
            else:
                self.quantize(config=configs.implied_by(policy), type_check=False)
        if (config := self.mila_quantization) is None:
            return policy
        if isinstance(policy, QuantizedDTypePolicy) and configs.implied_by(policy).policy_mode != config.policy_mode:
            Coder(self).require_possible()  # It raises, since the layer is quantized in another way.
        if config.mode == "float8":
            return Bookkeeper(self).policy_from(policy.source_name)
        return dtype_policies.get(policy_name(config, policy))

    def quantize(self, mode: ConfigLike = None, type_check: bool = True, config: ConfigLike = None) -> None:
        """Turns the kernel or table into "int8" or "int4" codes, or multiplies with it in "float8".

        A subclass needs `type_check=False`.
        """
        config, coder = configs.resolved(mode, config), Coder(self)
        if type_check and not registry.is_own(type(self)):
            raise NotImplementedError(f"{self._owner} is a subclass. To quantize it anyway, pass `type_check=False`.")
        coder.require_possible()
        coder.require_device_for(config)
        coder.conform(config)
        outdated.drop_all()

    def _merge(self) -> None:
        if Adapter(self).integers is None:
            super()._merge()
        else:
            with uninterrupted():
                Coder(self).merge()
                Adapter(self).remove()

    def _matrix_axes(self, config: QuantizationConfig) -> Axes:
        raise NotImplementedError

    def _other_kernels(self) -> dict[str, Variable]:
        """Further matrices (inputs, outputs) that become codes with its own, by their attributes."""
        return {}

    @property
    def mila_integers(self) -> Integers | None:
        """For its bindings to find their parameters in."""
        return Adapter(self).integers

    @property
    def mila_quantization(self) -> QuantizationConfig | None:
        """How its weight is quantized by now. Its policy may only say how it will be."""
        if (integers := Adapter(self).integers) is not None:
            return integers.config
        return None if Bookkeeper(self).ledger is None else Float8QuantizationConfig()

    @property
    def inputs_quantizer(self) -> AbsMaxQuantizer | None:
        """What rounds the inputs of its product with codes, if anything does."""
        return None if (config := self.mila_quantization) is None else config.activation_quantizer

    def _scaled(self, integers: Integers) -> Scaled:
        """The form, with its bindings."""
        raise NotImplementedError

    def _quantized_form(self) -> Scaled:
        if self.trainable and not self.lora_enabled and scope.trains and is_recorded():
            raise ValueError(
                f"{self._owner} is quantized, so training cannot change its `{self.mila_matrix}`. Call "
                "`model.enable_lora(rank)` to train adapters, or set `trainable = False` on the quantized layers to "
                "train only the others."
            )
        integers = Adapter(self).integers
        assert integers is not None
        return self._scaled(integers)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        config = super().get_config()
        if self.quantization_config is None:
            config.pop("quantization_config", None)
        elif "trainable" in config:  # A subclass's constructor passes on its `**kwargs`.
            config["quantization_config"] = registry.serialize(self.quantization_config)
        return config


def _then_quantized(build: Callable[..., None]) -> Callable[..., None]:
    """Acts on a quantized policy when the outermost `build` is done."""

    @wraps(build)
    def run(layer: Quantizable, *args: Any, **kwargs: Any) -> None:
        policy, config = layer.dtype_policy, layer.quantization_config
        if isinstance(policy, QuantizedDTypePolicy):
            config = configs.resolved(policy.quantization_mode, config or configs.implied_by(policy))
        build(layer, *args, **kwargs)
        if config and policy.quantization_mode and layer.built and layer.mila_quantization is None:
            coder = Coder(layer)
            coder.require_possible()
            coder.conform(config)

    vars(run)["quantizes"] = True
    return run

"""`Adaptable`: Keras's members for LoRA, which `Dense`, `EinsumDense`, `Embedding` and the convolutions share."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import wraps
from typing import Any, ClassVar, NoReturn

from mila.graph import Tensor, Variable, as_dtype
from mila.graph.scope import scope
from mila.initializers import InitializerLike
from mila.layers.layer import Layer
from mila.layers.lora.adapter import Adapter, checked
from mila.layers.weights import Weights
from mila.quantizers.forms import Form
from mila.quantizers.views import Codes, Unpacked, is_computing
from mila.registry.configurable import remembers_arguments

_NOT_ASSIGNABLE = (
    "With LoRA, a layer's `kernel` or `embeddings` is computed from its weight and its adapter, and cannot be "
    "assigned. Call `merge_lora` first, or assign the variables in `layer.weights`."
)


class Merged(Tensor):
    """A weight plus what its adapter adds. It is read as the variable would be."""

    value = property(lambda self: self)

    def assign(self, value: object) -> NoReturn:
        raise ValueError(_NOT_ASSIGNABLE)

    assign_add = assign_sub = assign


class _Base:
    """Keras's `_kernel` or `_embeddings`: the variable itself, also with LoRA. A subclass may have its own."""

    def __get__(self, layer: "Adaptable | None", cls: type) -> Any:
        if layer is not None and layer.mila_matrix not in vars(layer):
            raise AttributeError(f"You must build the {cls.__name__} before it has `_{layer.mila_matrix}`.")
        return self if layer is None else Adapter(layer).base


class Matrix:
    """The attribute of the weight that LoRA adapts. It gives the variable, or with LoRA the `Merged` value.

    A quantized one gives its codes, as in Keras, but `Merged` floats to whatever would compute with it.
    """

    def __set_name__(self, cls: type["Adaptable"], name: str) -> None:
        self.name = cls.mila_matrix = name
        setattr(cls, f"_{name}", _Base())

    def __get__(self, layer: "Adaptable | None", cls: type) -> Any:
        if layer is None:
            return self
        if self.name not in vars(layer):
            raise AttributeError(f"You must build the {cls.__name__} before it has `{self.name}`.")
        base = vars(layer)[self.name]
        if not layer.lora_enabled and not isinstance(base, Codes):
            return base
        if not layer.lora_enabled and not is_computing():
            return base if base.integers.config.bits == 8 else Unpacked(base.integers, base.path)
        adapter = Adapter(layer)
        dtype = (scope.autocast or adapter.dtype) if isinstance(base, Codes) else base.dtype
        value = as_dtype(adapter.form().dense(), dtype)
        value.__class__ = Merged  # Traces and tapes know a tensor by its identity.
        return value

    def __set__(self, layer: "Adaptable", value: Variable | Tensor) -> None:
        vars(layer)[self.name] = value

    def __delete__(self, layer: "Adaptable") -> None:
        del vars(layer)[self.name]


class Adaptable(Layer):
    """A layer with one `Matrix`, which it computes with through `Adapter(self).form()`."""

    mila_matrix: ClassVar[str]
    lora_enabled = False
    lora_rank: int | None = None
    lora_alpha: float | None = None

    def __init__(self, *, lora_rank: int | None = None, lora_alpha: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if lora_rank:
            self.lora_rank, self.lora_alpha = checked(self, lora_rank, lora_alpha, "lora_rank")
        elif lora_alpha is not None:
            self.lora_alpha = lora_alpha

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.build, "adapts"):
            cls.build = _then_adapted(cls.build)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        adapter = Adapter(self)
        if name == adapter.role and self.lora_enabled:
            raise ValueError(_NOT_ASSIGNABLE)
        super().__setattr__(name, adapter.assigned(name, value))

    def _quantized_form(self) -> Form:
        """Only a `Quantizable` is ever asked."""
        raise NotImplementedError

    def enable_lora(
        self,
        rank: int,
        lora_alpha: float | None = None,
        a_initializer: InitializerLike = "he_uniform",
        b_initializer: InitializerLike = "zeros",
    ) -> None:
        """Freezes the kernel or table, and adds `lora_alpha / rank * a @ b` to it. `lora_alpha` defaults to `rank`."""
        Adapter(self).enable(rank, lora_alpha, (a_initializer, b_initializer))

    def merge_lora(self) -> None:
        """Adds the adapter to the kernel or table and removes it. What was trainable before is so again."""
        if not self.lora_enabled:
            raise ValueError(f"{self._owner} has no adapter to merge. Call `enable_lora` first.")
        self._merge()

    def _merge(self) -> None:
        Adapter(self).merge()

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Puts its own weights in `store`, with an adapter merged."""
        adapter = Adapter(self)
        merged = adapter.stored() if self.lora_enabled else {}
        for index, weight in enumerate(adapter.others):
            store[str(index)] = merged[weight] if weight in merged else weight.numpy()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Takes its own weights from what `save_own_variables` stored. An adapter then adds nothing."""
        adapter = Adapter(self)
        Weights.of(self).assign(adapter.others, [store[str(index)] for index in range(len(store))])
        if self.lora_enabled:
            for factor, value in adapter.neutral().items():
                factor.assign(value)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        config = super().get_config()
        settings = {"lora_rank": self.lora_rank, "lora_alpha": self.lora_alpha}
        if not self.lora_rank and not remembers_arguments(self):
            return {name: value for name, value in config.items() if name not in settings}
        takes_any = "trainable" in config  # A subclass's constructor passes on its `**kwargs`.
        if takes_any and self.lora_rank:
            return config | settings
        return config | {name: value for name, value in settings.items() if name in config}


def _then_adapted(build: Callable[..., None]) -> Callable[..., None]:
    """Acts on `lora_rank=` when the outermost `build` is done, so that the factors are always the last weights."""

    @wraps(build)
    def run(layer: Adaptable, *args: Any, **kwargs: Any) -> None:
        if layer.lora_rank:
            Adapter(layer).require_unconstrained(getattr(layer, f"{layer.mila_matrix}_constraint"))
        build(layer, *args, **kwargs)
        if layer.lora_rank and layer.built and not layer.lora_enabled:
            layer.enable_lora(layer.lora_rank, layer.lora_alpha)

    vars(run)["adapts"] = True
    return run

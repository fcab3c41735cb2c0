"""The two factors that a layer trains in the place of its kernel or table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, dtypes, naming, regularizers
from mila.backend.policy import device
from mila.graph import Tensor, Variable, host_array
from mila.graph.scope import eagerly
from mila.initializers import InitializerLike
from mila.interrupts import uninterrupted
from mila.layers.freezing import Freezer
from mila.layers.tracking import Tracker
from mila.layers.weights import Weights, path_beside
from mila.quantizers.forms import Form, LowRank, Plain
from mila.quantizers.integers import Integers
from mila.quantizers.rounding import Rounding, unbiased
from mila.quantizers.views import Codes, View, as_floats
from mila.registry import is_own

if TYPE_CHECKING:
    from mila.layers.lora.adaptable import Adaptable

FACTOR_NAMES = {role: (f"lora_{role}_a", f"lora_{role}_b") for role in ("kernel", "embeddings")}


def checked(owner: object, rank: int, alpha: float | None, name: str = "rank") -> tuple[int, float]:
    """The rank and the alpha, which defaults to the rank. An integer stays one, for configs."""
    rank = checks.integer(owner, name, rank)
    if alpha is None:
        return rank, rank
    number = checks.number(owner, "lora_alpha", alpha, "(-inf, inf)")
    return rank, alpha if type(alpha) is int else number


class Adapter:
    """It keeps nothing itself. All is in the layer's attributes, where tracking, copies and programs follow it."""

    def __init__(self, layer: Adaptable) -> None:
        self.layer, self.role = layer, layer.mila_matrix

    @property
    def base(self) -> Variable:
        """The weight without what the factors add."""
        weight: Variable = vars(self.layer)[self.role]
        return weight

    @property
    def has_own_base(self) -> bool:
        """A subclass may compute it, or make it a property."""
        is_stored = isinstance(vars(self.layer).get(self.role), Variable)
        return is_stored and is_own(type(getattr(type(self.layer), self.role)))

    @property
    def integers(self) -> Integers | None:
        """What the base shows, if it is quantized."""
        base = vars(self.layer).get(self.role)
        return base.integers if isinstance(base, Codes) else None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the base as floats."""
        return as_floats(self.base).shape

    @property
    def dtype(self) -> str:
        """That of the base as floats."""
        return as_floats(self.base).dtype

    @property
    def factors(self) -> list[Variable]:
        """Both, or none."""
        return [getattr(self.layer, name) for name in FACTOR_NAMES[self.role] if name in vars(self.layer)]

    @property
    def others(self) -> list[Variable]:
        """The weights that the layer would have without LoRA, in the order of files, where codes come first."""
        factors = set(self.factors)
        others = [weight for weight in Weights.of(self.layer).own if weight not in factors]
        return others if self.integers is None else sorted(others, key=lambda weight: weight is not self.base)

    @property
    def base_parts(self) -> list[Variable]:
        """The base, and if it is quantized its scales and the like."""
        views = (x for x in self.others if isinstance(x, View) and x.integers is self.integers)
        return [self.base, *(x for x in views if x is not self.base)]

    @property
    def is_neutral(self) -> bool:
        """Whether the factors add nothing."""
        return not (self.layer.lora_alpha and all(factor.numpy().any() for factor in self.factors))

    def base_form(self, **bindings: Any) -> Form:
        if self.integers is not None:
            return self.layer._quantized_form()
        return Plain(self.base if self.layer.lora_enabled else getattr(self.layer, self.role), **bindings)

    def form(self, **bindings: Any) -> Form:
        """`bindings` are those for floats."""
        if not self.layer.lora_enabled:
            return self.base_form(**bindings)
        a, b = self.factors
        assert self.layer.lora_alpha is not None
        return LowRank(self.base_form(**bindings), a, b, self.layer.lora_alpha / b.shape[0])

    def shapes(self, rank: int) -> list[tuple[int, ...]]:
        """Those of the factors."""
        return [(*self.shape[:-1], rank), (rank, self.shape[-1])]

    def assigned(self, name: str, value: Any) -> Any:
        """Brings the factors in line with a new value of one of the layer's attributes. Gives the value to store."""
        if name in ("lora_enabled", "lora_rank") and self.role in vars(self.layer):
            rank = self.factors[0].shape[-1] if self.factors else 0
            current = rank if name == "lora_rank" else bool(rank)
            if (value or 0) != current:
                raise ValueError(
                    f"{naming.owner(self.layer)} is built, so `{name}` changes only by `enable_lora` and `merge_lora`. "
                    "To switch an adapter off, set `lora_alpha = 0`."
                )
        elif name == "lora_alpha" and self.factors:
            _, value = checked(self.layer, self.factors[0].shape[-1], value)
        elif name == f"{self.role}_constraint" and self.factors:
            self.require_unconstrained(value)
        elif name == f"{self.role}_regularizer":
            for factor in self.factors:
                factor.regularizer = regularizers.get(value)
        return value

    def require_unconstrained(self, constraint: object) -> None:
        if constraint is not None:
            raise ValueError(
                f"{naming.owner(self.layer)} cannot have both LoRA and a `{self.role}_constraint`: they are "
                f"incompatible, since the sum of `{self.role}` and adapter is never stored. Remove the constraint."
            )

    def require_possible(self) -> None:
        layer, owner = self.layer, naming.owner(self.layer)
        self.require_unconstrained(getattr(layer, f"{self.role}_constraint"))
        if layer.lora_enabled:
            raise ValueError(f"{owner} has an adapter: lora is already enabled. Call `merge_lora` before another.")
        if not layer.built and not layer.weights:
            raise ValueError(f"{owner} isn't yet built, so LoRA has nothing to adapt. Call it, or its `build`, first.")
        if not self.has_own_base:
            raise ValueError(f"{owner} has a `{self.role}` that is no weight of its own, so LoRA cannot adapt it.")

    def enable(self, rank: int, alpha: float | None, initializers: tuple[InitializerLike, InitializerLike]) -> None:
        rank, alpha = checked(self.layer, rank, alpha)
        self.require_possible()
        layer, names, tracker = self.layer, FACTOR_NAMES[self.role], Tracker.of(self.layer)
        dtype, holds = dtypes.accumulator(self.dtype), dict(tracker.holds)
        regularizer = getattr(layer, f"{self.role}_regularizer")
        try:
            with self.beside_base():
                factors = [
                    layer.add_weight(shape, initializer, dtype, regularizer=regularizer, name=name)
                    for name, shape, initializer in zip(names, self.shapes(rank), initializers, strict=True)
                ]
        except BaseException:
            tracker.holds = holds
            raise
        with uninterrupted():
            for name, factor in zip(names, factors, strict=True):
                factor.path = path_beside(self.base, name)
                setattr(layer, name, factor)
                tracker.release(factor)  # The attribute alone holds it from now on.
            layer.lora_enabled, layer.lora_rank, layer.lora_alpha = True, rank, alpha
            Freezer.of(layer).pin(self.base)

    def merged(self) -> NDArray[Any]:
        """The weight with what the factors add, in at least float32."""
        with self.beside_base():
            return self.form().dense().numpy()

    def stored(self) -> dict[Variable, NDArray[Any]]:
        """The values of the `base_parts` with what the factors add, for a reader that knows no adapters."""
        if self.integers is None:
            return {self.base: self.merged()}
        if self.is_neutral:
            return {part: part.numpy() for part in self.base_parts}
        with self.beside_base():
            return self.values_for(self.form().dense(), unbiased)

    def values_for(self, floats: Tensor, rounding: Rounding = np.rint) -> dict[Variable, NDArray[Any]]:
        """Those with which the `base_parts` of a quantized base would stand for these floats."""
        old = self.integers
        assert old is not None
        new = Integers.blank(old.axes, old.config, old.dtype, self.base.path)
        new.encode(floats, rounding)
        return {part: type(part)(new, part.path).numpy() for part in self.base_parts if isinstance(part, View)}

    def merge(self) -> None:
        merged = host_array(self.merged(), self.base.spec.dtype)
        with uninterrupted():
            self.base.assign(merged)
            self.remove()

    def remove(self) -> None:
        layer = self.layer
        Freezer.of(layer).release()
        for name, factor in zip(FACTOR_NAMES[self.role], self.factors, strict=True):
            factor.trainable = False
            delattr(layer, name)
        layer.lora_enabled, layer.lora_rank, layer.lora_alpha = False, None, None

    def neutral(self) -> dict[Variable, NDArray[Any]]:
        """The values with which the factors add nothing. If both were zero, neither would ever get a gradient."""
        a, b = self.factors
        return {b: np.zeros(b.shape, b.spec.dtype)} if a.numpy().any() else {}

    @contextmanager
    def beside_base(self) -> Iterator[None]:
        context = self.base.context
        with eagerly(), nullcontext() if context is None else device(context.name):
            yield

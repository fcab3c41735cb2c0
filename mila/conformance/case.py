"""The kinds of cases: what each computes on a device, and what it must give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, ops, tree
from mila.backend.policy import device
from mila.compiler import passes
from mila.compiler.function import jit
from mila.graph import Tensor
from mila.graph.tape import GradientTape
from mila.models import Model
from mila.random.seeds import set_random_seed

Results: TypeAlias = list[NDArray[Any]]
Input: TypeAlias = tuple[int, ...] | NDArray[Any] | None
"""A shape stands for random floats of the dtype that is checked."""

_RUNS = 3
"""A GPU captures a program in its second run, and replays it from then on."""


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Any]
    inputs: Sequence[Input] = ()
    needs: str = "float32"
    """What a device must support."""
    tolerance: float = 0.0
    """For a case that rounds more than its dtype does."""

    def results(self, dtype: str) -> Results:
        """On the policy's device."""
        raise NotImplementedError

    def expected(self) -> Results:
        """From the ops' bodies, which use no kernels but those of the primitives."""
        with device("cpu"), passes.without("kernels"):
            return self.results("float32")

    def arrays(self, dtype: str) -> list[Any]:
        rng = np.random.default_rng(0)
        return [_coarse(rng, x).astype(dtypes.NUMPY[dtype]) if isinstance(x, tuple) else x for x in self.inputs]


class Forward(Case):
    """A function of tensors."""

    def results(self, dtype: str) -> Results:
        program, arrays = jit(self.outputs), self.arrays(dtype)
        runs = [program(*arrays) for _ in range(_RUNS)]
        return [y.numpy() for y in runs[-1]]

    def outputs(self, *inputs: Tensor | None) -> list[Tensor]:
        return [y for y in tree.flatten(self.function(*inputs)) if y is not None]


class Differentiated(Forward):
    """It also gives the gradients of the inputs that are shapes."""

    def outputs(self, *inputs: Tensor | None) -> list[Tensor]:
        with GradientTape() as tape:
            outputs = super().outputs(*inputs)
        rng = np.random.default_rng(1)
        sources = [
            x for x, given in zip(inputs, self.inputs, strict=True) if x is not None and isinstance(given, tuple)
        ]
        return [*outputs, *tape.gradient(outputs, sources, [_coarse(rng, y.shape) for y in outputs])]


class Primitive(Forward):
    """Primitives have no bodies, so NumPy defines them. The function's first argument is `ops` or `numpy`."""

    def outputs(self, *inputs: Tensor | None) -> list[Tensor]:
        return tree.flatten(self.function(ops, *inputs))

    def expected(self) -> Results:
        return tree.flatten(self.function(np, *self.arrays("float64")))


class Fit(Case):
    """The function gives a compiled model for a dtype policy. The results are what `fit` does to its weights."""

    def results(self, dtype: str) -> Results:
        set_random_seed(0)
        model: Model = self.function(f"mixed_{dtype}" if dtype in dtypes.HALVES else dtype)
        x, y = self.arrays(dtype)
        before = [weight.numpy() for weight in model.trainable_weights]
        history = model.fit(x, y, batch_size=len(x) // _RUNS, verbose=0).history
        changes = (weight.numpy() - old for weight, old in zip(model.trainable_weights, before, strict=True))
        return [np.array(history["loss"]), *changes]


def _coarse(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    """Every dtype holds these exactly, and so a sum of their products falls on the same side of a ReLU in all."""
    return rng.integers(-64, 65, shape) / 64

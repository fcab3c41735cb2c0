"""A quantized matrix as a device holds it, and how it is made from floats."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mila.backend.contracts.quantized import PANEL, Coding
from mila.backend.core import Spec
from mila.graph import Tensor, Variable, as_shape
from mila.quantizers import panels
from mila.quantizers.configs import QuantizationConfig
from mila.quantizers.rounding import Array, Rounding, encoded

_WEIGHTS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Axes:
    """How a weight is a matrix: its axes in this `order`, of which the first make up the `depth`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    depth: int
    scale_shape: tuple[int, ...]
    """The one that Keras gives a scale for each column."""
    is_table: bool = False

    @property
    def columns(self) -> int:
        return math.prod(self.shape) // self.depth

    def as_weight(self, matrix: Any) -> Any:
        """From an array or tensor (depth, columns)."""
        return matrix.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order).tolist())

    def as_matrix(self, weight: Any) -> Any:
        return weight.transpose(self.order).reshape((self.depth, self.columns))

    def runs(self, weight: Tensor) -> Iterator[tuple[int, Array]]:
        """The matrix as float32 arrays of a few whole panels, each with the number of its first."""
        length = max(_WEIGHTS_AT_ONCE // (self.depth * PANEL), 1) * PANEL
        is_as_stored = self.is_table or self.order == tuple(range(len(self.order)))
        matrix = as_shape(weight, (self.depth, self.columns)) if is_as_stored else self.as_matrix(weight)
        for start in range(0, self.columns, length):
            wanted = slice(start, start + length)
            run = weight[wanted].numpy().T if self.is_table else matrix[:, wanted].numpy()
            yield start // PANEL, np.ascontiguousarray(run, "float32")


@dataclass(frozen=True, eq=False)
class Integers:
    """Codes, scales and zeros in the panels that kernels read."""

    axes: Axes
    config: QuantizationConfig
    dtype: str
    """That of the floats that it stands for."""
    codes: Variable
    scales: Variable
    zeros: Variable | None

    @classmethod
    def blank(cls, axes: Axes, config: QuantizationConfig, dtype: str, path: str) -> Self:
        """One that is about to be given its values."""
        codes, scales, zeros = _coding(axes, config).specs
        held = _blank(codes, f"{path}/codes"), _blank(scales, f"{path}/scales")
        return cls(axes, config, dtype, *held, None if zeros is None else _blank(zeros, f"{path}/zeros"))

    @property
    def coding(self) -> Coding:
        return _coding(self.axes, self.config)

    @property
    def parts(self) -> list[Variable]:
        return [part for part in (self.codes, self.scales, self.zeros) if part is not None]

    def encode(self, weight: Tensor, rounding: Rounding = np.rint) -> None:
        """Takes the values of these floats."""
        coding, arrays = self.coding, [np.empty(part.shape, part.spec.dtype) for part in self.parts]
        for first, run in self.axes.runs(weight):
            codes, scales, zeros = encoded(run, coding, self.config.weight_quantizer, rounding)
            if not np.isfinite(scales).all():
                raise ValueError(
                    f"Cannot quantize '{self.codes.path.rpartition('/')[0]}', which has values that are not finite. "
                    "Load sound weights first."
                )
            parts = [panels.packed(codes.T, coding), panels.in_panels(scales.T, fill=1)]
            for array, part in zip(
                arrays, parts if zeros is None else [*parts, panels.in_panels(zeros.T)], strict=True
            ):
                array[first : first + len(part)] = part
        for variable, array in zip(self.parts, arrays, strict=True):
            variable.assign(array)


def _coding(axes: Axes, config: QuantizationConfig) -> Coding:
    return Coding(axes.depth, axes.columns, config.bits, config.group)


def _blank(spec: Spec, path: str) -> Variable:
    variable = Variable(lambda shape, dtype: np.ones((), dtype), spec.shape, spec.dtype, False, False, name="part")
    variable.path = path
    return variable

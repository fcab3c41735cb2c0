"""A quantized matrix as a device holds it, and how it is made from floats."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mila.backend.contracts.quantized import PANEL, Coding
from mila.backend.core import Spec, ceil_div
from mila.backend.core.cores import usable_cores
from mila.graph import Tensor, Variable
from mila.quantizers import panels
from mila.quantizers.configs import QuantizationConfig
from mila.quantizers.rounding import Array, Rounding, encoded

_WEIGHTS_AT_ONCE = 1 << 19
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Axes:
    """How a weight is a matrix: its axes in this `order`, of which the first make up the `depth`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    depth: int
    scale_shape: tuple[int, ...]
    """The one that Keras gives a scale for each column."""
    is_table: bool = False

    @classmethod
    def of_kernel(cls, shape: tuple[int, ...]) -> Self:
        """(inputs, outputs)."""
        return cls(shape, (0, 1), shape[0], shape[1:])

    @property
    def columns(self) -> int:
        return math.prod(self.shape) // self.depth

    def as_weight(self, matrix: Any) -> Any:
        """From an array or tensor (depth, columns)."""
        return matrix.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order).tolist())

    def as_matrix(self, weight: Any) -> Any:
        is_in_order = self.order == tuple(sorted(self.order))
        return (weight if is_in_order else weight.transpose(self.order)).reshape((self.depth, self.columns))

    def runs(self) -> Iterator[tuple[slice, slice]]:
        """A few whole panels at a time: their columns, and their own numbers."""
        count = max(_WEIGHTS_AT_ONCE // (self.depth * PANEL), 1)
        for first in range(0, ceil_div(self.columns, PANEL), count):
            yield slice(first * PANEL, (first + count) * PANEL), slice(first, first + count)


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

    def encode(self, weight: Tensor, rounding: Rounding = np.rint, gains: Array | None = None) -> None:
        """Takes the values of these floats. `gains` are those of a norm whose output they multiply."""
        axes, coding = self.axes, self.coding
        arrays = {part: np.empty(part.shape, part.spec.dtype) for part in self.parts}
        matrix = weight if axes.is_table else axes.as_matrix(weight)

        def fill(place: slice, run: Array) -> None:
            floats = np.ascontiguousarray(run, "float32")
            codes, scales, zeros = encoded(floats, coding, self.config.weight_quantizer, rounding, gains)
            if not np.isfinite(scales).all():
                raise ValueError(
                    f"Cannot quantize '{self.codes.path.rpartition('/')[0]}', which has values that are not finite. "
                    "Load sound weights first."
                )
            arrays[self.codes][place] = panels.packed(codes.T, coding)
            arrays[self.scales][place] = panels.in_panels(scales.T, fill=1)
            if self.zeros is not None and zeros is not None:
                arrays[self.zeros][place] = panels.in_panels(zeros.T)

        workers = min(usable_cores(), _MOST_WORKERS)
        pending: deque[Future[None]] = deque()  # Few runs wait at a time, since each is a copy in floats.
        with ThreadPoolExecutor(workers) as pool:
            for columns, place in axes.runs():
                run = matrix[columns].numpy().T if axes.is_table else matrix[:, columns].numpy()
                pending.append(pool.submit(fill, place, run))
                if len(pending) > workers:
                    pending.popleft().result()
        for future in pending:
            future.result()
        for variable, array in arrays.items():
            variable.assign(array)


def _coding(axes: Axes, config: QuantizationConfig) -> Coding:
    return Coding(axes.depth, axes.columns, config.bits, config.group)


def _blank(spec: Spec, path: str) -> Variable:
    variable = Variable(
        lambda shape, dtype: np.ones((), dtype), spec.shape, spec.dtype, trainable=False, autocast=False, name="part"
    )
    variable.path = path
    return variable

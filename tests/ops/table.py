"""What a row of the op table is made of. The rows are the lists `CASES` in the files `rows_*.py`."""

import importlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mila import tree


@dataclass(frozen=True)
class Random:
    """Stands for a random array among a call's arguments."""

    shape: tuple
    low: float
    high: float
    dtype: str

    def draw(self, rng):
        values = rng.uniform(self.low, self.high, self.shape)
        return np.array(values if self.dtype == "float32" else np.floor(values), self.dtype)


def floats(*shape, low=-2.0, high=2.0):
    return Random(shape, low, high, "float32")


def positive(*shape):
    return floats(*shape, low=0.25, high=3.0)


def ints(*shape, low=-9, high=10, dtype="int32"):
    return Random(shape, low, high, dtype)


def bools(*shape):
    return Random(shape, 0, 2, "bool")


class Call:
    """Arguments for an op. Each `Random` and NumPy array among them is a tensor input; the rest are settings.

    Gradients and 16-bit dtypes are checked for the `Random` floats, so give awkward values as arrays.
    """

    def __init__(self, *args, **kwargs):
        self.arguments = args, kwargs
        leaves = [x for x in tree.flatten(self.arguments) if _is_input(x)]
        rng = np.random.default_rng(0)
        self.inputs = [x.draw(rng) if isinstance(x, Random) else x for x in leaves]
        self.varied = [i for i, x in enumerate(leaves) if isinstance(x, Random) and x.dtype == "float32"]

    def apply(self, function, inputs):
        """Calls `function` with these values in the places of the inputs."""
        values = iter(inputs)
        args, kwargs = tree.map_structure(lambda x: next(values) if _is_input(x) else x, self.arguments)
        return function(*args, **kwargs)

    def __repr__(self):
        return self.apply(lambda *args, **kwargs: f"{args} {kwargs}", [f"{x.dtype}{x.shape}" for x in self.inputs])


class Bad(Call):
    """Arguments that the op must refuse, with an error that matches `message`."""

    def __init__(self, message, /, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.message = message


class Case:
    """An op, a NumPy function with the same arguments, and calls of both.

    The reference gets float64 arrays. Where it gives float64 or int64, the op must give float32 or int32.
    `tolerance` is for float32, and 16-bit results must be within `ulps` rounding errors. Both are relative to the
    largest expected value. Unless `keeps_halves`, 16-bit inputs may give float32.
    """

    def __init__(self, op, reference, *calls, tolerance=3e-6, ulps=4, differentiable=True, keeps_halves=True):
        self.op, self.reference = op, reference
        self.calls = [call for call in calls if not isinstance(call, Bad)]
        self.refusals = [call for call in calls if isinstance(call, Bad)]
        self.tolerance, self.ulps = tolerance, ulps
        self.differentiable, self.keeps_halves = differentiable, keeps_halves

    def __str__(self):
        return self.op.__name__


def _is_input(x):
    return isinstance(x, Random | np.ndarray)


def all_cases():
    files = sorted(Path(__file__).parent.glob("rows_*.py"))
    return [case for file in files for case in importlib.import_module(f"tests.ops.{file.stem}").CASES]

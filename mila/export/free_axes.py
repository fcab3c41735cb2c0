"""From drafts at stand-in sizes to one that takes any size along its free axes.

The drafts must have the same steps. A number that differs among them is fitted as a sum of products of the free sizes,
such as `12 · batch · length` or `length − 1`, and one more draft than the fit needs confirms it.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import compress, product, zip_longest
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila.export.draft import Draft, Port, Step

Shapes: TypeAlias = Sequence[tuple[Any, ...]]

_BATCH_SIZES = (17, 29, 43)
_LENGTHS = ((101, 160, 239), (11, 20, 27), (2, 3, 5))
"""Tried in turn: a stack of poolings needs long axes, and a position table may need short ones. Each has sizes with
different remainders, so that rounding does not pass for a proportion."""


class _SizeDependent(NotImplementedError):
    pass


def generalized(draft_at: Callable[[Shapes], Draft], shapes: Shapes) -> Draft:
    """`shapes` has None for the free axes. Inputs share the batch axis, and their other axes only if they must."""
    errors: list[Exception] = []
    for shared in (False, True):
        for lengths in _LENGTHS:
            try:
                return _fitted(draft_at, shapes, shared, lengths)
            except ValueError as error:
                errors.append(error)
            except _SizeDependent as error:  # Shorter lengths might hide it.
                errors.insert(0, error)
                break
    raise errors[0]


def _fitted(draft_at: Callable[[Shapes], Draft], shapes: Shapes, shared: bool, lengths: tuple[int, ...]) -> Draft:
    named = [
        tuple(_axis_name(axis, 0 if shared else number) if size is None else size for axis, size in enumerate(shape))
        for number, shape in enumerate(shapes)
    ]
    axes = list(dict.fromkeys(size for shape in named for size in shape if isinstance(size, str)))
    choices = [_BATCH_SIZES if axis == "batch" else [n + i for n in lengths] for i, axis in enumerate(axes)]
    samples = [*product(*(sizes[:2] for sizes in choices)), tuple(sizes[2] for sizes in choices)]
    drafts = [draft_at(_filled(named, dict(zip(axes, sample, strict=True)))) for sample in samples]
    return _Fit(drafts, axes, samples, named).merged()


def _axis_name(axis: int, number: int) -> str:
    return "batch" if axis == 0 else f"axis_{axis}" + (f"_of_input_{number}" if number else "")


def _filled(shapes: Shapes, sizes: dict[str, int]) -> Shapes:
    return [tuple(sizes.get(size, size) for size in shape) for shape in shapes]


def _are_alike(values: Sequence[NDArray[Any]]) -> bool:
    return all(np.array_equal(value, values[0], equal_nan=True) for value in values)


class _Fit:
    """Edits the first of the drafts. `samples` has the sizes of the free `axes` for each."""

    def __init__(self, drafts: list[Draft], axes: list[str], samples: list[tuple[int, ...]], inputs: Shapes) -> None:
        self.drafts, self.draft, self.axes, self.samples = drafts, drafts[0], axes, samples
        self.draft.inputs = {
            name: Port(port.dtype, shape) for (name, port), shape in zip(self.draft.inputs.items(), inputs, strict=True)
        }
        self.terms = list(product((False, True), repeat=len(axes)))
        self.products = np.array([[math.prod(compress(sample, term)) for term in self.terms] for sample in samples])
        self.sizes: dict[str, str] = {}

    def merged(self) -> Draft:
        draft = self.draft
        for versions in zip_longest(*(other.steps for other in self.drafts)):
            if any(step != versions[0] for step in versions):
                self._refuse(next(filter(None, versions)))
        steps, draft.steps = draft.steps, []
        for axis in self.axes:
            name, port = next(item for item in draft.inputs.items() if axis in item[1].shape)
            self.sizes[axis] = draft.add("Gather", draft.add("Shape", name), port.shape.index(axis))
        general = {}
        for step in steps:
            for name in step.inputs:
                if name in draft.constants and name not in general:
                    general[name] = self._general(name, step)
            draft.steps.append(step._replace(inputs=tuple(general.get(name, name) for name in step.inputs)))
        for name in (name for name, replacement in general.items() if replacement != name):
            del draft.constants[name]
        draft.outputs = {name: self._output(name) for name in draft.outputs}
        return draft

    def _general(self, name: str, reader: Step) -> str:
        """A constant for any size. One whose own shape follows the sizes may be a filled array or a range."""
        values = [draft.constants[name] for draft in self.drafts]
        if _are_alike(values):
            return name
        if all(value.shape == values[0].shape for value in values):
            return self._formula(values, reader)
        if all(value.size and value.ndim == values[0].ndim and (value == value.flat[0]).all() for value in values):
            fill, shape = [value.flat[0] for value in values], [np.array(value.shape, "int64") for value in values]
            return self.draft.add("Expand", self._formula(fill, reader), self._formula(shape, reader))
        strides = {stride for value in values for stride in np.diff(value.ravel()).tolist()}
        if values[0].ndim != 1 or len(strides) != 1 or not all(strides) or not all(map(len, values)):
            self._refuse(reader)
        stride = np.array(strides.pop(), values[0].dtype)
        start, stop = [value[0] for value in values], [value[-1] + stride for value in values]
        return self.draft.add("Range", self._formula(start, reader), self._formula(stop, reader), stride)

    def _formula(self, values: Sequence[NDArray[Any]], reader: Step) -> str:
        draft, dtype = self.draft, values[0].dtype
        if _are_alike(values):
            return draft.name_of(np.asarray(values[0]))
        found = np.array(values, "float64").reshape(len(values), -1)
        factors = np.linalg.solve(self.products[:-1], found[:-1]).round(9 if dtype.kind == "f" else 0)
        if not np.allclose(self.products @ factors, found, rtol=1e-6 if dtype.kind == "f" else 0, atol=0):
            self._refuse(reader)
        wide = "float64" if dtype.kind == "f" else "int64"
        addends = []
        for term, factor in zip(self.terms, factors, strict=True):
            if factor.any() or not any(term):
                sizes = [draft.cast(self.sizes[axis], wide) for axis in compress(self.axes, term)]
                constant = draft.name_of(factor.reshape(values[0].shape).astype(wide))
                addends.append(reduce(lambda a, b: draft.add("Mul", a, b), sizes, constant))
        return draft.cast(reduce(lambda a, b: draft.add("Add", a, b), addends), dtype.name)

    def _output(self, name: str) -> Port:
        known = dict(zip(zip(*self.samples, strict=True), self.axes, strict=True))
        sizes = zip(*(draft.outputs[name].shape for draft in self.drafts), strict=True)
        shape = tuple(each[0] if len(set(each)) == 1 else known.get(each) for each in sizes)
        return Port(self.draft.outputs[name].dtype, shape)

    def _refuse(self, step: Step) -> NoReturn:
        raise _SizeDependent(
            f"Cannot export {step.owner} for every size of {' and '.join(self.axes)}: what it does depends on the "
            "size. Give fixed sizes, as in input_signature=[mila.InputSpec('float32', (None, 100, 8))]."
        )

"""From drafts at stand-in sizes to one that takes any size along its free axes.

The drafts must have the same steps. A number that differs among them must follow one of the formulas that the traces
computed from the sizes, and becomes that arithmetic on the inputs' shapes.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations, zip_longest
from operator import add, floordiv, mod, mul, sub
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila.export.draft import Draft, Port, has_size
from mila.export.ties import Axis, with_sizes
from mila.graph import Size
from mila.graph.sizes import Formula, Trial
from mila.graph.survey import Sample

Samples: TypeAlias = Sequence[Sample[Draft]]
Groups: TypeAlias = Sequence[Sequence[Axis]]
"""For each axis of the formulas, the inputs' axes that have its size."""
Versions: TypeAlias = Sequence[NDArray[Any]]
"""A constant's value in each draft."""

_OPERATORS = {add: "Add", sub: "Sub", mul: "Mul", mod: "Mod", min: "Min", max: "Max"}


def refusal(owner: str, groups: Groups) -> NotImplementedError:
    names = " and ".join(group[0].name for group in groups)
    return NotImplementedError(
        f"Cannot export {owner} for every size of {names}: what it does depends on the size of such a free axis. "
        "Give fixed sizes, as in input_signature=[mila.InputSpec('float32', (None, 100, 8))]."
    )


def check_form(samples: Samples, groups: Groups) -> list[Sample[Draft]]:
    """Refuses drafts that differ in more than numbers. Gives those that took no shortcut, as for a length of 1."""
    general = max(samples, key=lambda sample: len(sample.result.steps))
    kept = [general]
    for sample in samples:
        pairs = zip_longest(general.result.steps, sample.result.steps)
        differing = next((a for a, b in pairs if a != b), None)
        if differing is not None and not _took_shortcut(sample.trial, general.trial):
            raise refusal(differing.owner, groups)
        if differing is None and sample is not general:
            kept.append(sample)
    for step in general.result.steps:
        names = (name for name in step.inputs if name in general.result.constants)
        constants = ([draft.constants[name] for _, draft in kept] for name in names)
        if has_size(step.attributes) or not all(map(_recipe, constants)):
            raise refusal(step.owner, groups)
    return kept


def _took_shortcut(trial: Trial, general: Trial) -> bool:
    """Whether a test for equality, or any test at a size of 1, went the other way, and none in the user's code did."""
    turned = {x for x, value in trial.values.items() if x.is_comparison and value != general.values.get(x, value)}
    return turned.isdisjoint(trial.branches) and any(x.is_equality or 1 in trial.point for x in turned)


class _Recipe(NamedTuple):
    """The ONNX operator that makes a constant, from operands whose shapes do not follow the sizes."""

    type: str
    operands: "list[Versions | _Recipe]"


def _recipe(values: Versions) -> Versions | _Recipe | None:
    """A constant whose own shape follows the sizes may be a filled array or a range."""
    if all(value.shape == values[0].shape for value in values):
        return values
    if any(value.ndim != values[0].ndim or not value.size for value in values):
        return None
    firsts, shapes = [x.flat[0] for x in values], [np.array(x.shape, "int64") for x in values]
    if all((value == value.flat[0]).all() for value in values):
        return _Recipe("Expand", [firsts, shapes])
    strides = np.unique(np.concatenate([np.diff(value.ravel()) for value in values]))
    if len(strides) != 1:
        return None
    numbers = _Recipe("Range", [firsts, [x.flat[-1] + strides[0] for x in values], [strides[0]] * len(values)])
    return _Recipe("Reshape", [numbers, shapes])


class _Term(NamedTuple):
    """`factor * formula + offset`."""

    formula: Formula
    factor: float = 1
    offset: float = 0


class Merger:
    """Edits the first of the drafts that took no shortcut."""

    def __init__(self, samples: Samples, groups: Groups) -> None:
        self.groups = groups
        self.kept = check_form(samples, groups)
        self.draft = self.kept[0].result
        self.points = [trial.point for trial, _ in self.kept]
        formulas = self.kept[0].trial.formulas
        if any(len(set(sizes)) == 1 for sizes in zip(*self.points, strict=True)):
            raise refusal("the model", groups)
        multiply: Any = partial(formulas.of, mul)
        products = (reduce(multiply, axes) for count in (2, 3) for axes in combinations(formulas.axes, count))
        computed = (x for trial, _ in self.kept for x in trial.values if not x.is_comparison)
        self.table = {x: np.array(x.at(self.points), "float64") for x in dict.fromkeys([*computed, *products])}
        """For each formula that a number may follow, its value in each draft."""
        everywhere = [trial.point for trial, _ in samples]
        self.doubtful = {row[0] for x, row in self.table.items() if _is_flat(row) and np.ptp(x.at(everywhere))}
        """The values of formulas that changed only with a shortcut, so that no draft shows which numbers follow."""
        self.emitted: dict[Formula, str] = {}

    def merged(self) -> Draft:
        draft, general = self.draft, {}
        steps, draft.steps = draft.steps, []
        for step in steps:
            draft.owner = step.owner
            for name in step.inputs:
                if name in self.kept[-1].result.constants and name not in general:
                    general[name] = self._constant(name)
        # After all the arithmetic on sizes, which every subgraph can then read.
        draft.steps += [step._replace(inputs=tuple(general.get(name, name) for name in step.inputs)) for step in steps]
        names = {axis: group[0].name for group in self.groups for axis in group}
        shapes = with_sizes([port.shape for port in draft.inputs.values()], names)
        for (name, port), shape in zip(draft.inputs.items(), shapes, strict=True):
            draft.inputs[name] = Port(port.dtype, shape)
        draft.outputs = {name: self._output(name) for name in draft.outputs}
        return draft

    def _constant(self, name: str) -> str:
        recipe = _recipe([draft.constants[name] for _, draft in self.kept])
        assert recipe is not None
        return self._made(recipe, self.draft.integers.get(name))

    def _made(self, values: Versions | _Recipe, given: Sequence[int] | None = None) -> str:
        """`given` has the first value's elements as the translation gave them, with their formulas."""
        if isinstance(values, _Recipe):
            return self.draft.add(values.type, *map(self._made, values.operands))
        draft, first = self.draft, np.asarray(values[0])
        if given is None and first.size == 1 and first.item() in self.doubtful:
            raise refusal(draft.owner, self.groups)
        if not has_size(given) and all(np.array_equal(x, first, equal_nan=True) for x in values):
            return draft.name_of(first)
        wide = "float64" if first.dtype.kind == "f" else "int64"
        offsets = first.astype(wide).ravel()
        factors: dict[Formula, NDArray[Any]] = {}
        for index, found in enumerate(np.array(values, "float64").reshape(len(values), -1).T):
            if (term := self._term(found, given[index] if given else None, exact=wide == "int64")) is not None:
                factors.setdefault(term.formula, np.zeros_like(offsets))[index] = term.factor
                offsets[index] = term.offset
        total = draft.name_of(offsets.reshape(first.shape))
        for formula, factor in factors.items():
            size = draft.cast(self._emit(formula), wide)
            total = draft.add("Add", total, draft.add("Mul", size, factor.reshape(first.shape)))
        return draft.cast(total, first.dtype.name)

    def _term(self, found: NDArray[Any], given: int | None, exact: bool) -> _Term | None:
        """What a number follows that had these values, or None if it is constant."""
        if isinstance(given, Size) and np.array_equal(given.formula.at(self.points), found):
            return _Term(given.formula)
        if _is_flat(found):
            return None

        def fits(values: NDArray[Any]) -> bool:
            return np.allclose(values, found, rtol=0 if exact else 1e-6, atol=0)

        for formula, row in self.table.items():
            if fits(row):
                return _Term(formula)
        varied = [(x, row) for x, row in self.table.items() if len(set(row)) > 2]  # Two points fit any line.
        for formula, row in varied:
            low, high = row.argmin(), row.argmax()
            factor = ((found[high] - found[low]) / (row[high] - row[low])).round(0 if exact else 12)
            offset = found[low] - factor * row[low]
            if fits(factor * row + offset):
                return _Term(formula, factor, offset)
        raise refusal(self.draft.owner, self.groups)

    def _emit(self, formula: Formula) -> str:
        draft = self.draft
        for part in (part for part in formula.parts() if part not in self.emitted):
            operands = [self.emitted[x] if isinstance(x, Formula) else x for x in part.operands]
            if part.function is None:
                self.emitted[part] = self._size(self.groups[min(part.axes)])
            elif part.function is floordiv:
                self.emitted[part] = draft.floor_divide(*operands)
            else:
                self.emitted[part] = draft.add(_OPERATORS[part.function], *operands)
        return self.emitted[formula]

    def _size(self, group: Sequence[Axis]) -> str:
        draft, inputs = self.draft, list(self.draft.inputs)
        size, *others = (draft.add("Gather", draft.add("Shape", inputs[axis.input]), axis.position) for axis in group)
        for other in others:
            draft.require(draft.add("Equal", size, other), f"one size for {group[0].name}")
        return size

    def _output(self, name: str) -> Port:
        known = {sizes: group[0].name for sizes, group in zip(zip(*self.points, strict=True), self.groups, strict=True)}

        def size(versions: tuple[int, ...]) -> int | str | None:
            is_fixed = len(set(versions)) == 1 and not has_size(versions)
            return int(versions[0]) if is_fixed else known.get(versions)

        axes = zip(*(draft.outputs[name].shape for _, draft in self.kept), strict=True)
        return Port(self.draft.outputs[name].dtype, tuple(map(size, axes)))


def _is_flat(values: NDArray[Any]) -> bool:
    return len(np.unique(values)) == 1

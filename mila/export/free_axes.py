"""Drafts of a model at enough stand-in sizes to show all that depends on its free axes."""

import math
import operator
import random
from collections.abc import Callable
from functools import partial

from mila.export import merging
from mila.export.draft import Draft
from mila.export.ties import Axis, Shapes, tied, with_sizes
from mila.graph import Size
from mila.graph.sizes import Formula, Point
from mila.graph.survey import Sample, Survey

_ORDINARY, _SHORT = range(100, 250), range(9, 32)
"""A stack of poolings needs long axes, and a position table may need short ones."""
_FAR = 2**17
_LARGEST_CONSTANT = 2**25
_MOST_TRACES = 500


def generalized(draft_at: Callable[[Shapes], Draft], shapes: Shapes) -> Draft:
    """One draft for all sizes. `shapes` has None for the free axes."""

    def draft_for(groups: merging.Groups, sizes: list[Size]) -> Draft:
        chosen = {axis: size for group, size in zip(groups, sizes, strict=True) for axis in group}
        return draft_at(with_sizes(shapes, chosen))

    free = [Axis(i, j) for i, shape in enumerate(shapes) for j, size in enumerate(shape) if size is None]
    if not free:
        return draft_at(shapes)
    groups = tied(partial(draft_for, [[axis] for axis in free]), free)
    survey = Survey(partial(draft_for, groups), len(groups), _MOST_TRACES)
    for point in _starting_points(len(groups)):
        if survey.near(point) and len(survey.samples) == 3:
            break
    if not survey.samples:
        raise survey.errors[0]
    merging.check_form(survey.samples, groups)  # Before long axes make an unrolled loop slow.
    _try_extremes(survey)
    survey.vary(variety=3)
    _cross_bounds(survey)
    _tell_apart(survey)
    if survey.is_spent:
        raise merging.refusal("the model", groups)
    return merging.Merger(survey.samples, groups).merged()


def _starting_points(axes: int) -> list[Point]:
    """With unrelated remainders, so that rounding does not pass for a proportion, nor one axis for another."""
    generator = random.Random(0)
    ranges = [range(sizes.start, sizes.stop + axes) for sizes in (_ORDINARY, _SHORT)]
    return [tuple(generator.sample(sizes, axes)) for sizes in ranges for _ in range(3)]


def _try_extremes(survey: Survey[Draft]) -> None:
    """These show the bounds that leave no formula, such as `min(int(x.shape[1]), 512)`."""
    point, far = survey.samples[0].trial.point, _far(survey.samples)
    survey.near(tuple(range(2, 2 + len(point))))
    for axis in range(len(point)):
        survey.near((*point[:axis], point[axis] + far, *point[axis + 1 :]))


def _far(samples: list[Sample[Draft]]) -> int:
    """As far as a constant could go on growing with the square of the size."""
    (_, first), (_, last) = samples[0], samples[-1]
    growing = [x.size for name, x in first.constants.items() if x.shape != last.constants.get(name, x).shape]
    return min(_FAR, _ORDINARY.start * math.isqrt(_LARGEST_CONSTANT // max(growing, default=1)))


def _formulas(survey: Survey[Draft]) -> list[Formula]:
    return [formula for formula in survey.lasting_formulas() if not formula.is_comparison]


def _cross_bounds(survey: Survey[Draft]) -> None:
    """Each `min` and `max` must have gone both ways."""
    for formula in _formulas(survey):
        if formula.function in (min, max):
            for order in (operator.lt, operator.gt):
                if (crossing := survey.formulas.of(order, *formula.operands)) is not None:
                    survey.vary_formula(crossing)


def _tell_apart(survey: Survey[Draft]) -> None:
    """Two formulas may agree on all samples by chance, and a number would then be matched to the wrong one."""
    points = [trial.point for trial, _ in survey.samples]
    earliest: dict[tuple[int, ...], Formula] = {}
    for formula in _formulas(survey):
        twin = earliest.setdefault(tuple(formula.at(points)), formula)
        if (difference := survey.formulas.of(operator.sub, formula, twin)) is not None:
            survey.vary_formula(difference)

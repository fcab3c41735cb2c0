"""What the softmaxes inside attention and the cross-entropy share."""

import math

from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import LANES, Vector, lane_numbers, largest, load, select, splat


@helper
def load_scores(x: Floats, index: int, count: int) -> Vector:
    """Past `count`, scores that get no weight."""
    values = load(x, index, count)
    return values if count >= LANES else select(lane_numbers() < count, values, -math.inf)


@helper
def row_max(x: Floats, length: int) -> float:
    highest = splat(-math.inf)
    for i in range(0, length, LANES):
        values = load_scores(x, i, length - i)
        highest = select(values > highest, values, highest)
    return largest(highest)  # type: ignore[no-any-return]

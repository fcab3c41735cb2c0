"""Laying out and drawing a directed graph of boxes with text."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from mila.extras import require

_FONT, _LINE, _GAP = 10, 14, 24
"""In points. A monospaced character is under 0.62 of the font size wide."""


@dataclass(eq=False)
class Box:
    """One without lines is a bend in an arrow that passes a rank."""

    lines: list[str]
    parents: list["Box"] = field(default_factory=list)

    @property
    def size(self) -> complex:
        if not self.lines:
            return 0
        return complex(0.62 * _FONT * max(map(len, self.lines)) + _LINE, _LINE * (len(self.lines) + 0.6))


def _ranked(boxes: list[Box]) -> tuple[list[list[Box]], list[list[Box]]]:
    """The boxes and bends of each rank, and the route of each arrow. Parents must come before their children."""
    rank: dict[Box, int] = {}
    routes = []
    for box in boxes:
        rank[box] = max((rank[parent] + 1 for parent in box.parents), default=0)
        for parent in box.parents:
            bends = {Box([]): passed for passed in range(rank[parent] + 1, rank[box])}
            routes.append([parent, *bends, box])
            rank |= bends
    return [[box for box in rank if rank[box] == index] for index in range(max(rank.values()) + 1)], routes


def _placed(ranks: list[list[Box]], routes: list[list[Box]], flow: complex) -> dict[Box, complex]:
    """Centers, as complex numbers. Within a rank, boxes are sorted by where their arrows come from."""
    sideways = 1 if flow.imag else -1j
    steps = [step for route in routes for step in pairwise(route)]
    offsets: dict[Box, float] = {}
    centers, distance = {}, 0.0
    for boxes in ranks:
        origins = {box: [offsets[start] for start, end in steps if end is box] or [0] for box in boxes}
        depth = max(_along(box.size, flow) for box in boxes)
        edge = -sum(_along(box.size, sideways) + _GAP for box in boxes) / 2
        for box in sorted(boxes, key=lambda box: sum(origins[box]) / len(origins[box])):
            width = _along(box.size, sideways) + _GAP
            offsets[box], edge = edge + width / 2, edge + width
            centers[box] = offsets[box] * sideways + (distance + depth / 2) * flow
        distance += depth + _GAP
    return centers


def _along(size: complex, direction: complex) -> float:
    return size.imag if direction.imag else size.real


def draw(boxes: list[Box], flow: complex) -> Any:
    """A matplotlib figure in which arrows run in the direction of `flow`, such as -1j for downwards."""
    figures, patches, paths = (require(f"matplotlib.{name}", "plots") for name in ("figure", "patches", "path"))
    ranks, routes = _ranked(boxes)
    centers = _placed(ranks, routes, flow)
    depths = {box: max(_along(other.size, flow) for other in rank) for rank in ranks for box in rank}
    corners = [center + sign * (box.size + _GAP * (1 + 1j)) / 2 for box, center in centers.items() for sign in (-1, 1)]
    xs, ys = zip(*map(_xy, corners), strict=True)
    figure = figures.Figure(((max(xs) - min(xs)) / 72, (max(ys) - min(ys)) / 72))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(min(xs), max(xs)), ylim=(min(ys), max(ys)))
    axes.set_axis_off()

    def rim(box: Box, side: int) -> tuple[float, float]:
        return _xy(centers[box] + side * flow * (_along(box.size, flow) or depths[box]) / 2)

    for route in routes:
        points = [rim(box, side) for box in route for side in (-1, 1)][1:-1]
        axes.add_patch(patches.FancyArrowPatch(path=paths.Path(points), arrowstyle="->", mutation_scale=_FONT))
    for box in boxes:
        axes.add_patch(patches.Rectangle(_xy(centers[box] - box.size / 2), *_xy(box.size), fc="#eef3f9", ec="#345"))
        for index, line in enumerate(box.lines):
            x, y = _xy(centers[box] + 1j * _LINE * ((len(box.lines) - 1) / 2 - index))
            style = {"family": "monospace", "size": _FONT, "weight": "normal" if index else "bold"}
            axes.text(x, y, line, ha="center", va="center_baseline", parse_math=False, usetex=False, **style)
    return figure


def _xy(point: complex) -> tuple[float, float]:
    return point.real, point.imag

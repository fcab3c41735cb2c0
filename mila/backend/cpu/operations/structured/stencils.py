"""Tables that say which pixels a sliding window joins, so that kernels need no padding, rank, stride or dilation.

A stencil leads from a source image to a target image: from input to output, or for gradients the other way. Target
pixels fall into regions within which the same taps reach the source: the interior, each edge and corner, and going
backwards each phase of a stride. A kernel thus runs the same loop for every pixel of a region, and never meets a zero.
"""

import itertools
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila.backend.contracts.structured import Padding, window_counts
from mila.backend.core import ceil_div, round_up
from mila.backend.core.strides import contiguous
from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.pointers import Ints, stack
from mila.backend.cpu.codegen.tiles import ROWS
from mila.backend.cpu.runtime.context import CpuContext

BLOCK = 22 * ROWS
"""The most pixels that a kernel is handed at once."""
_CACHED_ELEMENTS = 1 << 15


class Window(NamedTuple):
    lengths: tuple[int, ...]
    size: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]


class Stencil(NamedTuple):
    """`regions` has a row (first pixel, first run) for each region, and one for the end. `pixels` has a row (target,
    source) for each pixel of one target image. `runs` has rows (source shift, first tap, taps).
    """

    regions: Ints
    pixels: Ints
    runs: Ints
    region_count: int
    batch: int
    target_pixels: int
    target_channels: int
    source_pixels: int
    source_channels: int


class Block(NamedTuple):
    """Where some pixels of one region start, in elements. Each array repeats its last entry to fill a whole tile."""

    targets: Ints
    sources: Ints
    pixels: int
    runs: Ints
    run_count: int
    source_channels: int


@helper
def run_of(block: Block, number: int) -> tuple[int, int, int]:
    """How many elements after a pixel's source these taps begin, the first tap, and how many lie side by side."""
    return block.runs[3 * number] * block.source_channels, block.runs[3 * number + 1], block.runs[3 * number + 2]


@helper
def visit_blocks(visit: Any, arguments: Any, stencil: Stencil, part: int, parts: int) -> None:
    """Calls `visit(arguments, block)` on one part of every region. A part covers about the same images in each."""
    targets, sources = stack("int64", BLOCK), stack("int64", BLOCK)
    for region in range(stencil.region_count):
        bounds = stencil.regions + 2 * region
        pixels, per_image = stencil.pixels + 2 * bounds[0], bounds[2] - bounds[0]
        tiles = (stencil.batch * per_image + ROWS - 1) // ROWS
        start = part * tiles // parts * ROWS
        stop = min((part + 1) * tiles // parts * ROWS, stencil.batch * per_image)
        image, place = divmod(start, per_image)
        for top in range(start, stop, BLOCK):
            count = min(BLOCK, stop - top)
            for i in range(count):
                targets[i] = (image * stencil.target_pixels + pixels[2 * place]) * stencil.target_channels
                sources[i] = (image * stencil.source_pixels + pixels[2 * place + 1]) * stencil.source_channels
                image, place = (image, place + 1) if place + 1 < per_image else (image + 1, 0)
            for i in range(count, min(count + ROWS, BLOCK)):
                targets[i], sources[i] = targets[count - 1], sources[count - 1]
            runs = stencil.runs + 3 * bounds[1]
            visit(arguments, Block(targets, sources, count, runs, bounds[3] - bounds[1], stencil.source_channels))


class _Stretch(NamedTuple):
    """A region along one axis: its positions, their sources at its first tap, its taps, and each one's shift."""

    targets: NDArray[Any]
    sources: NDArray[Any]
    taps: NDArray[Any]
    shifts: NDArray[Any]


def _stretches(
    length: int, count: int, size: int, stride: int, before: int, gap: int, backward: bool
) -> list[_Stretch]:
    """The first and the last tap that reach the source tell the regions apart."""
    reach = np.arange(size) * gap - before
    first, last = np.full((2, length if backward else count), -1)
    for tap, offset in enumerate(reach.tolist()):
        low, high = max(ceil_div(-offset, stride), 0), min(ceil_div(length - offset, stride), count)
        if low < high:
            hit = slice(low * stride + offset, high * stride + offset, stride) if backward else slice(low, high)
            first[hit], last[hit] = np.where(first[hit] < 0, tap, first[hit]), tap
    kinds = first * (size + 1) + last
    order = np.argsort(kinds, kind="stable")
    found = []
    for targets in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        low, high = first[targets[0]], last[targets[0]]
        taps = np.arange(max(low, 0), high + 1)
        shifts = reach[taps] - reach[low]
        if backward:
            whole = shifts % stride == 0
            found.append(_Stretch(targets, (targets - reach[low]) // stride, taps[whole], -shifts[whole] // stride))
        else:
            found.append(_Stretch(targets, targets * stride + reach[low], taps, shifts))
    return found


def _flat(positions: Any, shape: tuple[int, ...]) -> Any:
    """The row-major index of each combination of positions along the axes."""
    return np.ravel(sum(axis * step for axis, step in zip(np.ix_(*positions), contiguous(shape), strict=True)))


@lru_cache(maxsize=32)
def _tables(window: Window, backward: bool, joined: bool) -> tuple[NDArray[Any], ...]:
    lengths, size, strides, padding, dilation = window
    counts = window_counts(*window)
    target, source = (lengths, counts) if backward else (counts, lengths)
    befores = [before for before, _ in padding]
    axes = map(_stretches, lengths, counts, size, strides, befores, dilation, itertools.repeat(backward))
    regions, pixels, runs = [(0, 0)], [], []
    for stretches in itertools.product(*axes):
        targets, sources, taps, shifts = map(_flat, zip(*stretches, strict=True), (target, source, size, source))
        follows = (np.diff(taps, prepend=-2) == 1) & (np.diff(shifts, prepend=0) == 1) & joined
        starts = np.flatnonzero(~follows)
        pixels.append(np.stack([targets, sources], 1))
        runs.append(np.stack([shifts[starts], taps[starts], np.diff(starts, append=len(taps))], 1))
        regions.append((regions[-1][0] + len(targets), regions[-1][1] + len(starts)))
    return np.array(regions, "int64"), np.concatenate(pixels, dtype="int32"), np.concatenate(runs, dtype="int64")


def stencil_for(
    context: CpuContext, window: Window, batch: int, channels: int, filters: int, *, backward: bool, joined: bool
) -> Stencil:
    """With `joined`, a run has all the taps that read neighbouring pixels. Otherwise it has one."""
    regions, pixels, runs = map(context.adopt, _tables(window, backward, joined))
    inputs, outputs = (math.prod(window.lengths), channels), (math.prod(window_counts(*window)), filters)
    target, source = (inputs, outputs) if backward else (outputs, inputs)
    return Stencil(regions, pixels, runs, regions.shape[0] - 1, batch, *target, *source)


def parts_for(stencil: Stencil, tasks: int) -> int:
    """Enough parts for the tasks to share evenly, and for one's images to stay in the second-level cache."""
    elements = stencil.target_pixels * stencil.target_channels + stencil.source_pixels * stencil.source_channels
    return round_up(ceil_div(stencil.batch * elements, _CACHED_ELEMENTS), tasks)

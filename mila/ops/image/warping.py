"""Reading images at other places than their pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mila import checks
from mila.graph import Tensor, TensorLike, public
from mila.ops.arithmetic import clip, floor, minimum, sign
from mila.ops.creation import arange
from mila.ops.image import pixels, projective
from mila.ops.image.filters import filtered, gaussian_weights, kernel_sides
from mila.ops.indexing import take
from mila.ops.joining import unstack
from mila.ops.logic import where
from mila.ops.operands import tensor
from mila.ops.shapes import reshape
from mila.registry.recording import RECORDABLE

if TYPE_CHECKING:
    from mila.random.seeds import Seed

__all__ = ["affine_transform", "elastic_transform", "map_coordinates", "perspective_transform"]

INTERPOLATIONS = ("nearest", "bilinear")
FILL_MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "constant": lambda i, n: clip(i, 0, n - 1),
    "nearest": lambda i, n: clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: minimum(i % (2 * n), (-1 - i) % (2 * n)),
    "mirror": lambda i, n: minimum(i % max(2 * n - 2, 1), -i % max(2 * n - 2, 1)),
}
"""Which pixel stands in for index `i`, on an axis of `n`."""
_FARTHEST = 2.0**30
"""Near its horizon, a projective transform gives positions that an int32 cannot hold."""


def _sampled(
    op: str, x: Tensor, positions: Sequence[Tensor], interpolation: str, fill_mode: str, fill_value: float
) -> Tensor:
    """Reads (B, *lengths, C) at positions, (B, ...), along each of its lengths. "nearest" does no arithmetic on `x`."""
    checks.one_of(op, "interpolation", interpolation, INTERPOLATIONS)
    inside = FILL_MODES[checks.one_of(op, "fill_mode", fill_mode, FILL_MODES)]
    rows, fill = reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), pixels.wide(fill_value)
    positions = [clip(position, -_FARTHEST, _FARTHEST) for position in positions]

    def read(axis: int, row: Tensor, fits: Tensor | None) -> Tensor:
        """Interpolates along the axes from `axis` on. `row` counts through those before it."""
        if axis == len(positions):
            values = take(rows, row, axis=0)
            values = values if interpolation == "nearest" else pixels.wide(values)
            return values if fits is None else where(fits[..., None], values, pixels.stored(fill, values.dtype))
        position, length = positions[axis], x.shape[1 + axis]

        def at(index: Tensor) -> Tensor:
            found = inside(index, length)
            if fill_mode != "constant":
                return read(axis + 1, row * length + found, None)
            is_inside = found == index
            return read(axis + 1, row * length + found, is_inside if fits is None else fits & is_inside)

        if interpolation == "nearest":
            return at(tensor(position + 0.5 * sign(position), "int32"))
        below = floor(position)
        index, fraction = tensor(below, "int32"), (position - below)[..., None]
        return at(index) * (1 - fraction) + at(index + 1) * fraction

    images = reshape(arange(x.shape[0]), (-1, *[1] * (positions[0].ndim - 1)))
    return pixels.stored(read(0, images, None), x.dtype)


def _grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y of each pixel."""
    return arange(images.shape[-2], dtype="float32"), arange(images.shape[-3], dtype="float32")[:, None]


def _batch(images: Tensor) -> Tensor:
    return images if images.ndim == 4 else images[None]


@public
def map_coordinates(
    inputs: TensorLike, coordinates: TensorLike, order: int, fill_mode: str = "constant", fill_value: float = 0
) -> Tensor:
    """Reads `inputs`, of any rank, at `coordinates`, (rank, ...). `order` is 0 for the nearest and 1 for linear."""
    x, positions = tensor(inputs), pixels.wide(coordinates)
    if positions.ndim < 2 or positions.shape[0] != x.ndim:
        raise ValueError(
            f"map_coordinates needs coordinates of shape ({x.ndim}, ...) for inputs of shape {x.shape}, "
            f"but got {positions.shape}."
        )
    interpolation = INTERPOLATIONS[checks.integer("map_coordinates", "order", order, least=0, most=1)]
    read = _sampled("map_coordinates", x[None, ..., None], unstack(positions), interpolation, fill_mode, fill_value)
    return read[..., 0]


@public
def affine_transform(
    images: TensorLike,
    transform: TensorLike,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Warps by a `transform` of `[a0, a1, a2, b0, b1, b2, c0, c1]`, one for all images or one for each.

    The pixel at (x, y) comes from ((a0 x + a1 y + a2) / k, (b0 x + b1 y + b2) / k), with k = c0 x + c1 y + 1.
    """
    source = pixels.checked("affine_transform", images, data_format)
    batch, transform = _batch(source), tensor(transform, "float32")
    if transform.shape not in ((8,), (1, 8), (batch.shape[0], 8)):
        raise ValueError(
            f"affine_transform needs a transform of shape (8,) or ({batch.shape[0]}, 8), but got {transform.shape}."
        )
    a0, a1, a2, b0, b1, b2, c0, c1 = unstack(reshape(transform, (-1, 8, 1, 1)), axis=1)
    x, y = _grid(batch)
    k = c0 * x + c1 * y + 1
    positions = (b0 * x + b1 * y + b2) / k, (a0 * x + a1 * y + a2) / k
    warped = _sampled("affine_transform", batch, positions, interpolation, fill_mode, fill_value)
    return pixels.laid_out(reshape(warped, source.shape), data_format)


@public
def perspective_transform(
    images: TensorLike,
    start_points: TensorLike,
    end_points: TensorLike,
    interpolation: str = "bilinear",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Warps so that four (x, y) `start_points` come to lie at `end_points`. Both are (4, 2), or (B, 4, 2)."""
    source = pixels.checked("perspective_transform", images, data_format)
    checks.one_of("perspective_transform", "interpolation", interpolation, INTERPOLATIONS)
    start, end, count = tensor(start_points), tensor(end_points), _batch(source).shape[0]
    if start.shape != end.shape or start.shape not in ((4, 2), (1, 4, 2), (count, 4, 2)):
        raise ValueError(
            f"perspective_transform needs start and end points of one shape, (4, 2) or ({count}, 4, 2), "
            f"but got {start.shape} and {end.shape}."
        )
    return affine_transform(images, projective.between(end, start), interpolation, "constant", fill_value, data_format)


@public
def elastic_transform(
    images: TensorLike,
    alpha: TensorLike = 20.0,
    sigma: float = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: float = 0.0,
    seed: Seed = None,
    data_format: str | None = None,
) -> Tensor:
    """Moves pixels by a random field that is smooth over `sigma` pixels. Its deviation is about 0.28 `alpha`."""
    source = pixels.checked("elastic_transform", images, data_format)
    sigma = checks.number("elastic_transform", "sigma", sigma)
    normal = RECORDABLE["random.normal"]  # `mila.random` is written in ops, so it cannot be imported here.
    noise = normal((*_batch(source).shape[:3], 2), dtype="float32", seed=seed)
    shifts = smoothed(noise, sigma, sigma) * alpha
    warped = displaced(_batch(source), shifts, interpolation, fill_mode, fill_value)
    return pixels.laid_out(reshape(warped, source.shape), data_format)


def smoothed(noise: Tensor, sigma: Tensor | float, largest_sigma: float) -> Tensor:
    """Blurs white noise, and makes up for what that takes from its deviation."""
    size, _ = kernel_sides("elastic_transform", 2 * int(3 * largest_sigma) + 1)
    weights = gaussian_weights(size, sigma)
    return filtered(noise * sigma, weights, weights)


def displaced(images: Tensor, shifts: Tensor, interpolation: str, fill_mode: str, fill_value: float) -> Tensor:
    """Reads each pixel of a batch so far to the right and down as `shifts`, (B, H, W, 2), say."""
    x, y = _grid(images)
    positions = y + shifts[..., 1], x + shifts[..., 0]
    return _sampled("elastic_transform", images, positions, interpolation, fill_mode, fill_value)

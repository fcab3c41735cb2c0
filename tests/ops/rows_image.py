import colorsys
import itertools
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mila import random
from mila.ops import image
from tests.ops.table import Bad, Call, Case, floats, ints

NUMPY_MODES = {"constant": "constant", "nearest": "edge", "wrap": "wrap", "reflect": "symmetric", "mirror": "reflect"}
SKEW = np.array([[0.9, -0.3, 1.7, 0.2, 1.1, -2.4, 0, 0], [1.2, 0.1, -3.3, -0.4, 0.8, 0.6, 0.02, -0.01]], "float32")
CORNERS = np.float32([[0, 0], [6, 0], [0, 4], [6, 4]])
PLACES = np.random.default_rng(0).uniform(-6, 11, (3, 4, 5)).astype("float32")


def resize(images, size, interpolation="bilinear"):
    x = images
    for axis, target in zip((-3, -2), size, strict=True):
        length = x.shape[axis]
        centers = (np.arange(target) + 0.5) * length / target
        positions = np.floor(centers) if interpolation == "nearest" else centers - 0.5
        x = np.apply_along_axis(lambda line, at=positions: np.interp(at, range(len(line)), line), axis, x)
    return x if images.dtype.kind == "f" else np.round(x).astype(images.dtype)


def affine_transform(images, transform, fill_mode="constant"):
    margin, result = 20, np.zeros_like(images)
    padded = np.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)], NUMPY_MODES[fill_mode])
    for n, y, x in np.ndindex(images.shape[:3]):
        column, row, k = np.append(transform[n], 1).reshape(3, 3) @ (x, y, 1)
        (i, down), (j, right) = divmod(row / k + margin, 1), divmod(column / k + margin, 1)
        corners = padded[n, int(i) : int(i) + 2, int(j) : int(j) + 2]
        result[n, y, x] = np.einsum("i,j,ijc->c", (1 - down, down), (1 - right, right), corners)
    return result


def extract_patches(images, size, strides=None, rank=2):
    starts = [range(0, length - size + 1, strides or size) for length in images.shape[-1 - rank : -1]]
    patches = [images[..., *(slice(i, i + size) for i in corner), :] for corner in itertools.product(*starts)]
    return np.stack(patches, -2 - rank).reshape(*images.shape[: -1 - rank], *map(len, starts), -1)


def reconstruct_patches(patches, size, output_size, padding="valid"):
    rows = [np.concatenate([patch.reshape(*size, -1) for patch in row], axis=1) for row in patches]
    top, left = (np.multiply(patches.shape[:2], size) - output_size) // 2
    return np.concatenate(rows)[top : top + output_size[0], left : left + output_size[1]]


def scale_and_translate(images, output_shape, scale, translation, spatial_dims, method, antialias=True):
    for axis, factor, shift in zip(spatial_dims, scale, translation, strict=True):
        length, places = images.shape[axis], (np.arange(output_shape[axis]) + 0.5 - shift) / factor
        distances = abs(places[:, None] - np.arange(length) - 0.5) * (min(factor, 1) if antialias else 1)
        weights = np.maximum(1 - distances, 0)
        weights = np.where((places >= 0) & (places <= length), weights.T / weights.sum(axis=1), 0)
        images = np.apply_along_axis(np.dot, axis, images, weights)
    return images


def sobel_edges(images):
    windows = sliding_window_view(np.pad(np.float64(images), [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    down = np.outer([-1, 0, 1], [1, 2, 1])
    return np.einsum("...ij,kij->...k", windows, [down, down.T])


def ssim(image1, image2, max_val, filter_size):
    bell = np.exp(-0.5 * ((np.arange(filter_size) - (filter_size - 1) / 2) / 1.5) ** 2)
    x, y = (sliding_window_view(np.float64(each), (filter_size,) * 2, (-3, -2)) for each in (image1, image2))

    def mean(z):
        return np.average(z, (-2, -1), np.outer(bell, bell), keepdims=True)

    c1, c2, dx, dy = (0.01 * max_val) ** 2, (0.03 * max_val) ** 2, x - mean(x), y - mean(y)
    luminance = (2 * mean(x) * mean(y) + c1) / (mean(x) ** 2 + mean(y) ** 2 + c1)
    return (luminance * (2 * mean(dx * dy) + c2) / (mean(dx**2 + dy**2) + c2)).mean(axis=(-5, -4, -3, -2, -1))


def map_coordinates(inputs, coordinates, order, fill_mode="constant"):
    margin = 20
    padded = np.pad(inputs, margin, NUMPY_MODES[fill_mode])
    if order == 0:
        return padded[tuple(np.round(coordinates).astype(int) + margin)]
    total = 0
    for corner in itertools.product((0, 1), repeat=inputs.ndim):
        indices = [np.floor(along) + step for along, step in zip(coordinates, corner, strict=True)]
        total += padded[tuple(np.int64(indices) + margin)] * np.prod(1 - np.abs(coordinates - indices), axis=0)
    return total


def perspective_transform(images, start_points, end_points):
    equations = [
        row
        for (u, v), (x, y) in zip(start_points, end_points, strict=True)
        for row in ([x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y])
    ]
    return affine_transform(images, [np.linalg.solve(equations, start_points.ravel())] * len(images))


def gaussian_blur(images, kernel_size=(3, 3), sigma=(1.0, 1.0)):
    for axis, size, deviation in zip((-3, -2), kernel_size, sigma, strict=True):
        kernel = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / deviation) ** 2)
        whole = np.apply_along_axis(np.convolve, axis, images, kernel / kernel.sum())
        images = np.take(whole, size // 2 + np.arange(images.shape[axis]), axis)
    return images


def elastic_transform(images, alpha, sigma, seed):
    noise = random.normal((1, *images.shape[:2], 2), seed=seed).numpy()[0]
    shifts = alpha * sigma * gaussian_blur(noise, [int(6 * sigma) | 1] * 2, [sigma] * 2)
    coordinates = np.indices(images.shape[:2]) + shifts.transpose(2, 0, 1)[::-1]
    return np.stack([map_coordinates(plane, coordinates, 1, "reflect") for plane in images.transpose(2, 0, 1)], -1)


def each_pixel(function):
    return lambda images: np.apply_along_axis(lambda pixel: np.array(function(*pixel)), -1, images)


CASES = [
    Case(
        image.map_coordinates,
        map_coordinates,
        *(Call(floats(5, 7), PLACES[:2], 1, mode) for mode in NUMPY_MODES),
        Call(floats(3, 4, 2), PLACES, 1, "nearest"),
        Call(floats(4), floats(1, 6, low=0, high=3), 1),
        Call(ints(5, 7, low=2**30, high=2**31 - 1), PLACES[:2], 0, "wrap"),
        Bad("coordinates of shape", floats(5, 7), PLACES, 1),
        Bad("order", floats(5, 7), PLACES[:2], 3),
    ),
    Case(
        image.perspective_transform,
        perspective_transform,
        Call(floats(2, 5, 7, 3), CORNERS, CORNERS + np.float32([[0.5, 1], [-1, 0.25], [1, 0], [0.5, -1]])),
        Bad("points of one shape", floats(2, 5, 7, 3), CORNERS, CORNERS[:3]),
        tolerance=1e-5,
    ),
    Case(
        image.elastic_transform,
        elastic_transform,
        Call(floats(5, 7, 2), 4.0, 0.7, seed=1),
        Bad("sigma", floats(5, 7, 2), 4.0, -1.0),
        tolerance=1e-5,
    ),
    Case(
        image.gaussian_blur,
        gaussian_blur,
        Call(floats(2, 5, 7, 3)),
        Call(floats(5, 3, 1), (2, 5), (0.5, 2.0)),
        Bad("kernel_size", floats(5, 7, 1), (0, 3)),
        Bad("sigma", floats(5, 7, 1), 3, (1.0, 2.0, 3.0)),
    ),
    Case(
        image.rgb_to_grayscale,
        each_pixel(lambda r, g, b: [0.2989 * r + 0.587 * g + 0.114 * b]),
        Call(floats(2, 5, 7, 3)),
        Bad("3 channels", floats(5, 7, 4)),
    ),
    Case(
        image.rgb_to_hsv,
        each_pixel(colorsys.rgb_to_hsv),
        Call(floats(2, 5, 7, 3, low=0, high=1)),
        Call(np.float32(list(itertools.product((0, 0.5, 1), repeat=3)))[None]),
        Bad("floats", ints(5, 7, 3)),
    ),
    Case(
        image.hsv_to_rgb,
        each_pixel(colorsys.hsv_to_rgb),
        Call(floats(2, 5, 7, 3, low=0, high=1)),
        Bad("3 channels", floats(5, 7, 1)),
    ),
    Case(
        image.crop_images,
        lambda images, *_, **__: images[..., 1:3, 2:, :],
        Call(floats(2, 5, 7, 3), 1, 2, 2, 0),
        Call(ints(5, 7, 1), bottom_cropping=2, target_height=2, left_cropping=2, target_width=5),
        Bad("exactly two", floats(5, 7, 1), 1, 2),
        Bad("negative", floats(5, 7, 1), 1, 2, target_height=5, target_width=1),
    ),
    Case(
        image.pad_images,
        lambda images, *_, **__: np.pad(images, [(1, 2), (3, 0), (0, 0)]),
        Call(floats(5, 7, 3), 1, 3, 2, 0),
        Call(ints(5, 7, 1), top_padding=1, target_height=8, right_padding=0, target_width=10),
        Bad("negative", floats(5, 7, 1), 1, 2, target_height=5, target_width=9),
    ),
    Case(
        image.resize,
        resize,
        Call(floats(2, 5, 7, 3), (8, 3)),
        Call(floats(5, 7, 1), (3, 11), "nearest"),
        Call(ints(1, 3, 3, 2, low=0, high=256, dtype="uint8"), (7, 3)),
        Bad("shape", floats(5, 7), (2, 2)),
        Bad("size", floats(5, 7, 1), (0, 2)),
        Bad("interpolation", floats(5, 7, 1), (2, 2), "smooth"),
        Bad("data_format", floats(5, 7, 1), (2, 2), data_format="NCHW"),
    ),
    Case(
        image.affine_transform,
        affine_transform,
        *(Call(floats(2, 5, 7, 3), SKEW, fill_mode=mode) for mode in NUMPY_MODES),
        Bad("transform of shape", floats(3, 5, 7, 3), SKEW),
        tolerance=1e-5,
    ),
    Case(
        image.extract_patches,
        extract_patches,
        Call(floats(2, 5, 7, 3), 2),
        Call(floats(5, 7, 1), 3, strides=2),
        Bad("cannot fit", floats(5, 7, 1), 6),
    ),
    Case(
        image.extract_patches_3d,
        partial(extract_patches, rank=3),
        Call(floats(2, 4, 5, 7, 3), 2),
        Call(ints(3, 5, 7, 1), 3, strides=2),
        Bad("D, H, W, C", floats(5, 7, 1), 2),
        Bad("size", floats(4, 5, 7, 1), (2, 2)),
    ),
    Case(
        image.reconstruct_patches,
        reconstruct_patches,
        Call(floats(3, 2, 12), (2, 3), (6, 6)),
        Call(floats(2, 3, 20), (4, 5), (5, 13), padding="same"),
        Bad("not divisible", floats(3, 2, 13), (2, 3), (6, 6)),
        Bad("cannot make", floats(3, 2, 12), (2, 3), (5, 6)),
        Bad("cannot make", floats(3, 2, 12), (2, 3), (4, 6), padding="same"),
    ),
    Case(
        image.scale_and_translate,
        scale_and_translate,
        Call(floats(5, 7, 2), (9, 4, 2), floats(2, low=0.3, high=1.7), floats(2), (0, 1), "linear"),
        Call(floats(2, 7), (2, 5), np.float32([0.6]), np.float32([0.3]), (-1,), "linear", antialias=False),
        Bad("for each", floats(5, 7), (5, 7), floats(1), floats(2), (0, 1), "linear"),
        Bad("method", floats(5, 7), (5, 7), floats(2), floats(2), (0, 1), "nearest"),
    ),
    Case(
        image.sobel_edges,
        sobel_edges,
        Call(floats(2, 5, 7, 3)),
        Call(ints(1, 3, 4, 1, low=0, high=256, dtype="uint8")),
    ),
    Case(
        image.ssim,
        ssim,
        Call(floats(2, 5, 7, 3, low=0, high=1), floats(2, 5, 7, 3, low=0, high=1), 1.0, 3),
        Call(*[ints(5, 7, 1, low=0, high=256, dtype="uint8")] * 2, 255, 4),
        Bad("one shape", floats(12, 12, 3), floats(12, 12, 1)),
        Bad("filter_size=11", floats(12, 10, 3), floats(12, 10, 3)),
        tolerance=2e-5,
    ),
]

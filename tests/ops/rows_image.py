import itertools

import numpy as np

from mila.ops import image
from tests.ops.table import Bad, Call, Case, floats, ints

NUMPY_MODES = {"constant": "constant", "nearest": "edge", "wrap": "wrap", "reflect": "symmetric", "mirror": "reflect"}
SKEW = np.array([[0.9, -0.3, 1.7, 0.2, 1.1, -2.4, 0, 0], [1.2, 0.1, -3.3, -0.4, 0.8, 0.6, 0.02, -0.01]], "float32")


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


def extract_patches(images, size, strides=None):
    starts = [range(0, length - size + 1, strides or size) for length in images.shape[-3:-1]]
    patches = [images[..., i : i + size, j : j + size, :] for i, j in itertools.product(*starts)]
    return np.stack(patches, -4).reshape(*images.shape[:-3], *map(len, starts), -1)


CASES = [
    Case(
        image.resize,
        resize,
        Call(floats(2, 5, 7, 3), (8, 3)),
        Call(floats(5, 7, 1), (3, 11), "nearest"),
        Call(ints(1, 3, 3, 2, low=0, high=256, dtype="uint8"), (7, 3)),
        Bad("shape", floats(5, 7), (2, 2)),
        Bad("size", floats(5, 7, 1), (0, 2)),
        Bad("interpolation", floats(5, 7, 1), (2, 2), "smooth"),
        Bad("channels_last", floats(5, 7, 1), (2, 2), data_format="channels_first"),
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
]

"""What an encoder starts with. Each layer gives a sequence (B, T, width)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import layers, ops
from mila.applications.transformer.parts import Parts
from mila.graph import Tensor
from mila.layers import Layer


class Tokens(Layer):
    """The sum of the vectors of each token, its position and its type."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(dtype=parts.dtype, autocast=False, name="embeddings")
        self._parts = parts

    def build(self, input_shape: Any) -> None:
        parts, style = self._parts, self._parts.style
        self.token_embedding = parts.table("token_embedding", style.vocabulary_size)
        rows = (style.context_length or 0) + self._first_row
        self.position_embedding = parts.table("position_embedding", rows) if style.positions == "learned" else None
        self.type_embedding = parts.table("type_embedding", style.token_types) if style.token_types else None
        self.norm = parts.norm("norm") if style.norm_place == "after" else None

    @property
    def _first_row(self) -> int:
        """That of the first real token, in the table of positions."""
        style = self._parts.style
        return (style.pad_token or 0) + 1 if style.follows_padding else 0

    def call(self, ids: Tensor, types: Tensor | None = None, positions: Tensor | None = None) -> Any:
        x = self.token_embedding(ids)
        if self.position_embedding is not None:
            rows = self._positions(ids) if positions is None else positions + self._first_row
            x = x + self.position_embedding(rows)
        if self.type_embedding is not None:
            x = x + self.type_embedding(ops.zeros((1,), "int32") if types is None else types)
        return x if self.norm is None else self.norm(x)

    def _positions(self, ids: Tensor) -> Tensor:
        if not self._first_row:
            return ops.arange(ids.shape[1])
        padding = self._first_row - 1
        is_real = ops.cast(ops.not_equal(ids, padding), "int32")
        return ops.cumsum(is_real, axis=1) * is_real + padding


class Patches(Layer):
    """A token for the whole image, and then one for each patch. Positions are stretched to the image's size."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(dtype=parts.dtype, name="embeddings")
        self._parts = parts

    def build(self, input_shape: Any) -> None:
        parts, style = self._parts, self._parts.style
        self.projection = layers.Conv2D(
            style.width,
            style.patch_size,
            style.patch_size,
            data_format="channels_last",
            kernel_initializer=parts.normal(),
            dtype=parts.dtype,
            name="projection",
        )
        self.projection.build(input_shape)
        rows, columns = (np.broadcast_to(style.image_size, 2) // style.patch_size).tolist()
        self._grid = rows, columns
        self.first_token = self.add_weight((1, 1, style.width), parts.normal(), name="first_token")
        self.positions = self.add_weight((1, 1 + rows * columns, style.width), parts.normal(), name="positions")

    def call(self, images: Tensor) -> Tensor:
        patches = self.projection(images)
        batch, rows, columns, width = patches.shape
        first, grid = self.positions[:, :1], ops.reshape(self.positions[:, 1:], (*self._grid, width))
        if (rows, columns) != self._grid:
            down, across = (_bicubic(*lengths) for lengths in zip(self._grid, (rows, columns), strict=True))
            grid = ops.cast(ops.einsum("Rr,rcw,Cc->RCw", down, ops.cast(grid, "float32"), across), grid.dtype)
        first = ops.broadcast_to(self.first_token + first, (batch, 1, width))
        return ops.concatenate([first, ops.reshape(patches + grid, (batch, rows * columns, width))], axis=1)


def _bicubic(length: int, target: int) -> NDArray[np.float32]:
    """(target, length). PyTorch's filter, which is sharper than that of `image.resize` and repeats the edges."""
    centres = (np.arange(target) + 0.5) * length / target - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)[:, None]
    d = np.abs(taps - centres)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((target, length), "float32")
    np.add.at(matrix, (np.arange(target), taps.clip(0, length - 1).astype(int)), weights)
    return matrix


class Frames(Layer):
    """Two convolutions of a spectrogram (B, mels, frames), of which the second halves its length."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(dtype=parts.dtype, name="embeddings")
        self._parts = parts

    def build(self, input_shape: Any) -> None:
        parts, style = self._parts, self._parts.style
        options: dict[str, Any] = {
            "activation": "gelu",
            "data_format": "channels_last",
            "kernel_initializer": parts.normal(),
            "dtype": parts.dtype,
        }
        self.first = parts.built(layers.Conv1D(style.width, 3, padding="same", name="first", **options), style.channels)
        self.second = parts.built(layers.Conv1D(style.width, 3, strides=2, name="second", **options))
        self.positions = self.add_weight(
            (style.context_length, style.width), "zeros", trainable=False, name="positions"
        )

    def call(self, features: Tensor) -> Any:
        wanted = self._parts.style.channels, 2 * self.positions.shape[0]
        if features.shape[1:] != wanted:
            raise ValueError(
                f"`input_features` must have the shape (batch, {wanted[0]}, {wanted[1]}), but has {features.shape}. "
                "`model.preprocess` makes them from audio."
            )
        x = self.first(ops.swapaxes(features, 1, 2))
        return self.second(ops.pad(x, [(0, 0), (1, 0), (0, 0)])) + self.positions

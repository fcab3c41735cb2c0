"""From what users pass to a `Scene`, and back: one image or a batch, alone or in Keras's dict."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mila import dtypes, naming, ops, tree
from mila.graph import Tensor, rounding
from mila.layers import conversion
from mila.layers.images.boxes import FORMATS, Boxes, numbers_of
from mila.layers.images.scene import Scene
from mila.layers.layer import Layer
from mila.ops.channels import from_last, to_last
from mila.ops.image import pixels

MASKS, BOXES, LABELS = "segmentation_masks", "bounding_boxes", "labels"


class Entries:
    """The data of one call. `scene` has the images and the entries in `keys`, and the rest is passed on."""

    def __init__(
        self, layer: Layer, data: Any, keys: Collection[str], box_format: str | None, data_format: str
    ) -> None:
        self.data_format = data_format
        self.owner, self.box_format = naming.owner(layer), box_format
        self.is_dict = isinstance(data, Mapping)
        entries = data if self.is_dict else {"images": data}
        if "images" not in entries:
            raise ValueError(f"{self.owner} needs its dict to have 'images', but got the keys {list(data)}.")
        self.given = {
            key: value if key == "images" else tree.map_structure(_unrounded, value) for key, value in entries.items()
        }
        images = self._images(layer)
        self.shape = images.shape
        scene = Scene(to_last(images if self.is_batch else images[None], data_format))
        present = [key for key in keys if entries.get(key) is not None]
        self.scene = scene._replace(
            masks=self._masks() if MASKS in present else None,
            boxes=self._boxes(scene.extent) if BOXES in present else None,
            labels=self._batched(LABELS, self.given[LABELS]) if LABELS in present else None,
        )

    def write(self, scene: Scene) -> Any:
        """The data in the form in which it came, with the values of `scene`."""
        changed: dict[str, Any] = {"images": self._unbatched(from_last(scene.images, self.data_format))}
        if scene.masks is not None:
            has_channels = np.ndim(self.given[MASKS]) == len(self.shape)
            masks = from_last(scene.masks, self.data_format) if has_channels else scene.masks[..., 0]
            changed[MASKS] = self._unbatched(masks)
        if scene.boxes is not None and self.scene.boxes is not None:
            numbers = numbers_of(scene.boxes.low, scene.boxes.high, str(self.box_format), scene.extent)
            is_recounted = scene.boxes.low.shape != self.scene.boxes.low.shape
            changed[BOXES] = self.written_boxes(numbers, scene.boxes.labels, is_recounted)
        if scene.labels is not None:
            changed[LABELS] = self._unbatched(scene.labels)
        return self.given | changed if self.is_dict else changed["images"]

    def written_boxes(self, numbers: Tensor, labels: Tensor, is_recounted: bool) -> dict[str, Any]:
        """The inverse of `read_boxes`."""
        boxes = {"boxes": self._unbatched(numbers), "labels": self._unbatched(labels)}
        if is_recounted and (others := sorted(self.given[BOXES].keys() - boxes.keys())):
            raise ValueError(f"{self.owner} changes the number of boxes, which {others} in '{BOXES}' cannot follow.")
        return {**self.given[BOXES], **boxes}

    @property
    def is_batch(self) -> bool:
        return len(self.shape) == 4

    def _batched(self, name: str, value: Any) -> Tensor:
        keeps_dtype = isinstance(value, np.ndarray | np.generic) and value.dtype.name in dtypes.INTEGERS
        x = ops.convert_to_tensor(value, value.dtype if keeps_dtype else None)
        if self.is_batch and x.shape[:1] != self.shape[:1]:
            raise ValueError(f"{self.owner} got images of shape {self.shape}, but {name} of shape {x.shape}.")
        return x if self.is_batch else x[None]

    def _unbatched(self, x: Tensor) -> Tensor:
        return x if self.is_batch else x[0]

    def _images(self, layer: Layer) -> Tensor:
        floats = conversion.float_dtype_of(layer)
        images = conversion.to_tensors(conversion.stacked(self.given["images"]), floats, layer.autocast)
        if not isinstance(images, Tensor) or images.ndim not in (3, 4):
            found = f"shape {images.shape}" if isinstance(images, Tensor) else f"a {type(images).__name__}"
            raise ValueError(
                f"{self.owner} takes images of shape {pixels.shapes(self.data_format)}, or a dict with such 'images', "
                f"but got {found}. Give gray images a channel axis of length 1."
            )
        return images

    def _masks(self) -> Tensor:
        masks = self._batched(MASKS, self.given[MASKS])
        if masks.ndim not in (3, 4):
            raise ValueError(
                f"{self.owner} needs {MASKS} with the axes of the images, {self.shape}, with or without channels, "
                f"but got shape {np.shape(self.given[MASKS])}."
            )
        return to_last(masks, self.data_format) if masks.ndim == 4 else masks[..., None]

    def _boxes(self, extent: Tensor) -> Boxes:
        if self.box_format is None:
            raise ValueError(f"{self.owner} got boxes, so it needs a `bounding_box_format`: {', '.join(FORMATS)}.")
        numbers, labels = self.read_boxes()
        return Boxes.parse(pixels.wide(numbers), labels, self.box_format, extent)

    def read_boxes(self) -> tuple[Tensor, Tensor]:
        """Their numbers as they were given, (B, N, 4), and their labels."""
        given = self.given[BOXES]
        if not isinstance(given, Mapping) or not {"boxes", "labels"} <= given.keys():
            raise ValueError(f"{self.owner} needs '{BOXES}' to be a dict with 'boxes' and 'labels'.")
        numbers = self._batched("boxes", self._dense(given["boxes"], (4,), 0))
        labels = self._batched("the boxes' labels", self._dense(given["labels"], (), -1))
        if not self.is_batch and numbers.shape[1] != 1 and labels.shape[1:] == (1, numbers.shape[1]):
            labels = labels[0]  # They came as a batch of one.
        if numbers.shape[2:] != (4,) or labels.shape[:2] != numbers.shape[:2]:
            raise ValueError(
                f"{self.owner} needs boxes of shape (N, 4) and N labels for each image, but got "
                f"{numbers.shape[1:]} and {labels.shape[1:]}."
            )
        return numbers, labels

    def _dense(self, value: Any, item_shape: tuple[int, ...], padding: int) -> Any:
        """Lists may have another number of items for each image, or none."""
        if not isinstance(value, list | tuple):
            return value
        rows = [np.asarray(row) for row in (value if self.is_batch else [value])]
        filled = [row for row in rows if row.size] or [np.zeros((0, *item_shape), "int32")]
        shape = len(rows), max(map(len, filled)), *filled[0].shape[1:]
        dense = np.full(shape, padding, np.result_type("int8", *filled))
        for place, row in zip(dense, rows, strict=True):
            place[: len(row)] = row.reshape(len(row), *shape[2:])
        return ops.convert_to_tensor(dense if self.is_batch else dense[0])


def _unrounded(x: Any) -> Any:
    """Undoes the cast to 16 bits that a model or a layer around this one made of its inputs."""
    if not isinstance(x, Tensor) or x.dtype not in dtypes.HALVES:
        return x
    exact = rounding.exact(x)
    return ops.cast(exact, "float32") if exact.dtype == "float64" else exact

"""`Scene`: a batch of images, and what must change with them."""

from __future__ import annotations

from typing import NamedTuple

from mila import ops
from mila.graph import Tensor
from mila.layers.images.boxes import Boxes
from mila.layers.images.maps import Map, Reading


class Scene(NamedTuple):
    images: Tensor
    """(B, H, W, C)."""
    masks: Tensor | None = None
    """Class ids, (B, H, W, C)."""
    boxes: Boxes | None = None
    labels: Tensor | None = None

    @property
    def extent(self) -> Tensor:
        """The images' (width, height)."""
        return ops.array([self.images.shape[2], self.images.shape[1]], "float32")

    def moved(self, map: Map, reading: Reading) -> Scene:
        scene = self._replace(images=map.pixels(self.images, reading))
        if self.masks is not None:
            if map.needs_equal_sizes:
                self.require_equal_sizes()
            scene = scene._replace(masks=map.pixels(self.masks, reading.of_ids()))
        if self.boxes is not None:
            low, high, labels = map.boxes(self.boxes, *self.images.shape[1:3])
            are_real = self.boxes.have_area[..., None]
            boxes = Boxes(ops.where(are_real, low, 0), ops.where(are_real, high, 0), labels)
            scene = scene._replace(boxes=boxes.within(0, scene.extent))
        return scene

    def require_equal_sizes(self) -> None:
        if self.masks is not None and self.masks.shape[1:3] != self.images.shape[1:3]:
            raise ValueError(
                f"Segmentation masks of {self.masks.shape[1:3]} pixels cannot follow images of "
                f"{self.images.shape[1:3]}. Bring both to one size first, as `Resizing` does."
            )

"""Ops on one image, (H, W, C), or on a batch of them. With "channels_first", an image is (C, H, W)."""

# ruff: noqa: F403
from mila.ops.image.color import *
from mila.ops.image.filters import *
from mila.ops.image.patches import *
from mila.ops.image.sizing import *
from mila.ops.image.warping import *

__all__ = [name for name in dir() if callable(globals()[name])]  # What the stars gave.

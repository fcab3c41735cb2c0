"""The older names of the image helpers in `mila.utils`."""

from mila.utils import array_to_img, img_to_array, load_img, save_img

__all__ = ["array_to_img", "img_to_array", "load_img", "save_img"]

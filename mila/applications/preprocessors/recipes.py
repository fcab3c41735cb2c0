"""How a checkpoint wants its images resized, cropped and scaled, in transformers' words or in timm's."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.applications.preprocessors.files import Files, Json, json_object, processor_settings

Size: TypeAlias = tuple[int, int]
"""(width, height), as in Pillow."""

_LONGEST_SIDE = 8192
_LEAST_WARPED = 384
"""From this size on, ConvNeXt's processor squashes the whole image, and crops nothing."""
_CLASS_ENDING = re.compile("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$")
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""In the order of Pillow's numbers."""
_COMMON = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    **dict.fromkeys(("image_mean", "image_std"), 0.5),
    "rescale_factor": 1 / 255,
    "resample": 3,
}
_PROCESSORS: dict[str, Json] = {
    "ViT": {"size": 224, "resample": 2},
    "DeiT": {"size": 256, "do_center_crop": True, "crop_size": 224},
    "Bit": {
        "size": 224,
        "default_to_square": False,
        "do_convert_rgb": True,
        "do_center_crop": True,
        "crop_size": 224,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    },
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
}
"""The defaults of transformers' image processors."""
_USUAL = {"vit": "ViT", "deit": "DeiT", "dinov2": "Bit", "resnet": "ConvNext"}
_TIMM = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}


class Recipe(NamedTuple):
    resize: Size | int | None
    """An integer is the shorter side's new length."""
    resample: int
    crops: list[Size]
    margin: Callable[[int], int]
    """From the pixels that a crop removes along an axis to those that it removes at the start."""
    scale: float
    mean: NDArray[np.float32]
    """This and `std` have a number for each channel."""
    std: NDArray[np.float32]
    on_white: bool = False
    """Whether white shows through what is transparent. Otherwise the alpha channel is dropped."""


def read_recipe(files: Files) -> Recipe:
    config = json_object(files, "config.json")
    if "pretrained_cfg" in config or "architecture" in config:
        return _of_timm(_TIMM | _stated(config.get("pretrained_cfg") or config))
    return _of_transformers(processor_settings(files, "image_processor"), config)


def _stated(options: Json) -> Json:
    return {key: value for key, value in options.items() if value is not None}


def _of_transformers(options: Json, config: Json) -> Recipe:
    owner = "The checkpoint's image processor"
    named = options.get("image_processor_type") or options.get("feature_extractor_type")
    kind = _CLASS_ENDING.sub("", str(named or _USUAL.get(config.get("model_type", ""))))
    options = _COMMON | _PROCESSORS[checks.one_of(owner, "image_processor_type", kind, _PROCESSORS)] | options
    checks.unsupported(owner, do_pad=options.get("do_pad"))
    resize, crops = _resize_and_crops(owner, kind, options)
    if not options["do_normalize"]:
        options |= {"image_mean": 0, "image_std": 1}
    if not options["do_rescale"]:
        options |= {"rescale_factor": 1}
    resample = checks.integer(owner, "resample", options["resample"], least=0, most=len(_FILTERS) - 1)
    scale = checks.number(owner, "rescale_factor", options["rescale_factor"], "(0, inf)")
    mean, std = _moments(owner, config.get("num_channels", 3), options, "image_mean", "image_std")
    on_white = bool(options.get("do_convert_rgb"))
    return Recipe(resize, resample, crops, lambda excess: excess // 2, scale, mean, std, on_white)


def _resize_and_crops(owner: str, kind: str, options: Json) -> tuple[Size | int | None, list[Size]]:
    resize, crops = None, []
    if options["do_resize"]:
        resize = _size(owner, "size", options["size"], options.get("default_to_square", True))
    if kind == "ConvNext" and resize:
        side = checks.integer(owner, "size", resize)
        crops.append((side, side))
        if side < _LEAST_WARPED:
            resize = int(side / checks.number(owner, "crop_pct", options["crop_pct"], "[0.1, 2]"))
        else:
            resize = side, side
    if options.get("do_center_crop"):
        crop = _size(owner, "crop_size", options.get("crop_size"), is_square=True)
        if isinstance(crop, int):
            raise ValueError(f"{owner} needs a height and a width in `crop_size`, but got {options['crop_size']}.")
        crops.append(crop)
    return resize, crops


def _of_timm(options: Json) -> Recipe:
    owner = "The checkpoint's pretrained_cfg"
    channels, *sides = options["input_size"]
    width, height = _sides(owner, "input_size", sides)
    share = checks.number(owner, "crop_pct", options["crop_pct"], "[0.1, 1]")
    modes = ("center", "squash") if width == height else ("squash",)
    squashes = checks.one_of(owner, "crop_mode", options["crop_mode"], modes) == "squash"
    resize = (int(width / share), int(height / share)) if squashes else int(width / share)
    resample = _FILTERS.index(checks.one_of(owner, "interpolation", options["interpolation"], _FILTERS))
    mean, std = _moments(owner, channels, options, "mean", "std")
    return Recipe(resize, resample, [(width, height)], lambda excess: round(excess / 2), 1 / 255, mean, std)


def _size(owner: str, name: str, size: Any, is_square: bool) -> Size | int:
    match _stated(size) if isinstance(size, dict) else size:
        case int() if is_square:
            return _sides(owner, name, [size, size])
        case int(side):
            return checks.integer(owner, name, side, most=_LONGEST_SIDE)
        case {"shortest_edge": side, **others} if not others:
            return checks.integer(owner, name, side, most=_LONGEST_SIDE)
        case {"height": height, "width": width, **others} if not others:
            return _sides(owner, name, [height, width])
    return _sides(owner, name, size)


def _sides(owner: str, name: str, sides: Any) -> Size:
    if not isinstance(sides, list) or len(sides) != 2:
        raise ValueError(f"{owner} needs `{name}` to be a height and a width, or a shortest edge, but got {sides}.")
    height, width = (checks.integer(owner, name, side, most=_LONGEST_SIDE) for side in sides)
    return width, height


def _moments(owner: str, channels: int, options: Json, *names: str) -> list[NDArray[np.float32]]:
    """The mean and the deviation of each channel."""
    checks.one_of(owner, "num_channels", channels, (1, 3))
    moments = []
    for name, interval in zip(names, ("(-inf, inf)", "(0, inf)"), strict=True):
        values = options[name] if isinstance(options[name], list) else [options[name]]
        if len(values) not in (1, channels):
            raise ValueError(f"{owner} has `{name}`={values}, but the model takes {channels} channels.")
        moments.append(np.full(channels, [checks.number(owner, name, value, interval) for value in values], "float32"))
    return moments

"""A layer's config: from Keras 1 to Keras 2."""

import inspect
from typing import Any

from mila import registry
from mila.saving.configs import Config

_CLASSES = {
    "TimeDistributedDense": "Dense",
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "SeparableConvolution2D": "SeparableConv2D",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate", "dot": "Dot"}
_ARGUMENTS = {
    "output_dim": "units",
    "bias": "use_bias",
    "init": "kernel_initializer",
    "inner_init": "recurrent_initializer",
    "beta_init": "beta_initializer",
    "gamma_init": "gamma_initializer",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "dim_ordering": "data_format",
    "pool_length": "pool_size",
    "stride": "strides",
    "length": "size",
    "p": "rate",
    "sigma": "stddev",
    "input_dtype": "dtype",
    **dict.fromkeys(("input_dim", "input_length", "consume_less", "forget_bias_init")),
}
_ARGUMENTS_BY_CLASS: dict[str, dict[str, str | None]] = {
    "Embedding": {
        "input_dim": "input_dim",
        "output_dim": "output_dim",
        "init": "embeddings_initializer",
        "W_regularizer": "embeddings_regularizer",
        "W_constraint": "embeddings_constraint",
        "dropout": None,
    },
    "PReLU": {"init": "alpha_initializer"},
    "SeparableConv2D": {"init": None},
}
_WINDOWS = [("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3")]
_DATA_FORMATS = {"tf": "channels_last", "th": "channels_first"}


def upgrade_layer(class_name: str, config: Config) -> tuple[str, Config]:
    if class_name == "Merge":
        return _upgrade_merge(config)
    class_name = _CLASSES.get(class_name, class_name)
    names = _ARGUMENTS | _ARGUMENTS_BY_CLASS.get(class_name, {})
    if custom := registry.get_registered_object(class_name):
        names |= {name: name for name in inspect.signature(custom.__init__).parameters}
    config = {new: _upgrade_value(new, value) for old, value in config.items() if (new := names.get(old, old))}
    for axes in _WINDOWS:
        if axes[0] in config:
            config["kernel_size"] = [config.pop(axis) for axis in axes]
    if class_name == "ZeroPadding2D":
        config["padding"] = _upgrade_padding(config["padding"])
    if class_name == "BatchNormalization" and config.pop("mode", 0) != 0:
        raise ValueError(f"BatchNormalization '{config.get('name')}' uses a `mode` that only Keras 1 had.")
    return class_name, config


def _upgrade_padding(sides: Any) -> Any:
    if isinstance(sides, dict):
        sides = [sides.get(f"{side}_pad", 0) for side in ("top", "bottom", "left", "right")]
    return [sides[:2], sides[2:]] if len(sides) == 4 else sides


def _upgrade_merge(config: Config) -> tuple[str, Config]:
    if "layers" in config or str(config["mode"]) not in _MERGES:
        raise ValueError(
            f"Merge '{config.get('name')}' of Keras 1 is supported only in a functional model, "
            f"with the modes {', '.join(_MERGES)}."
        )
    axes = {"concat": {"axis": config.get("concat_axis", -1)}, "dot": {"axes": config.get("dot_axes", -1)}}
    return _MERGES[config["mode"]], {"name": config.get("name"), **axes.get(config["mode"], {})}


def _upgrade_value(name: str, value: Any) -> Any:
    if name == "data_format":
        return _DATA_FORMATS.get(value, value)
    if name.endswith("_regularizer") and value:
        return {"class_name": "L1L2", "config": {"l1": value["l1"], "l2": value["l2"]}}
    if name.endswith("_constraint") and value:
        arguments = {"max_value" if key == "m" else key: item for key, item in value.items() if key != "name"}
        return {"class_name": value["name"], "config": arguments}
    return value

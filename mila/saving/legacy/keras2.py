"""A layer's config: from Keras 2 to Keras 3."""

from typing import Any

from mila import dtypes, ops, registry
from mila.graph import Tensor
from mila.saving.configs import Config

RECURRENT = ("SimpleRNN", "GRU", "LSTM", "RNN", "Bidirectional", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")

_NO_KERNEL = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
_DROPPED = {
    **dict.fromkeys(("DepthwiseConv1D", "DepthwiseConv2D"), ("groups", "filters", *_NO_KERNEL)),
    **dict.fromkeys(("SeparableConv1D", "SeparableConv2D"), ("groups", *_NO_KERNEL)),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"), ("groups",)),
    **dict.fromkeys(("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"), ("noise_shape",)),
    **dict.fromkeys((*RECURRENT, "GRUCell", "LSTMCell"), ("implementation", "enable_caching_device")),
    "BatchNormalization": ("fused",),
    "Embedding": ("input_length", "sparse"),
    "Lambda": ("module", "function_type", "output_shape_module", "output_shape_type"),
    "MultiHeadAttention": ("query_shape", "key_shape", "value_shape", "softmax_robust_masking"),
}
_DROPPED_IF_OFF = ("time_major", "causal", "num_constants")
_RENAMED = {
    "InputLayer": {"batch_input_shape": "batch_shape"},
    "LeakyReLU": {"alpha": "negative_slope"},
    "ThresholdedReLU": {"theta": "threshold"},
}
_CLASSES = {
    "ThresholdedReLU": "ReLU",
    "SyncBatchNormalization": "BatchNormalization",
    "CuDNNGRU": "GRU",
    "CuDNNLSTM": "LSTM",
}
_IMPLIED = {"CuDNNGRU": {"reset_after": True}, "GRU": {"reset_after": False}, "GRUCell": {"reset_after": False}}
_ACTIVATIONS = {"hard_sigmoid": "keras2_hard_sigmoid", "softmax_v2": "softmax"}


def keras2_hard_sigmoid(x: Tensor) -> Tensor:
    """`hard_sigmoid` before Keras 3, which changed the slope from 1/5 to 1/6."""
    return ops.clip(x * 0.2 + 0.5, 0.0, 1.0)


registry.register_builtins("activations", {"keras2_hard_sigmoid": keras2_hard_sigmoid})


def upgrade_layer(class_name: str, config: Config) -> tuple[str, Config]:
    if class_name == "Lambda":
        config = _upgrade_lambda(config)
    renamed, implied = _RENAMED.get(class_name, {}), _IMPLIED.get(class_name, {})
    config = implied | {renamed.get(name, name): _upgrade_value(name, value) for name, value in config.items()}
    class_name = _CLASSES.get(class_name, class_name)
    switched_off = [name for name in _DROPPED_IF_OFF if not config.get(name) and registry.find_builtin(class_name)]
    for name in ("batch_input_shape", *_DROPPED.get(class_name, ()), *switched_off):
        config.pop(name, None)
    if class_name != "InputLayer" and registry.find_builtin(class_name):
        config.setdefault("trainable", True)
    if class_name == "Embedding" and config.get("dtype") in dtypes.INTEGERS:
        del config["dtype"]  # It described the ids.
    if class_name.endswith("BatchNormalization") and isinstance(config.get("axis"), list) and len(config["axis"]) == 1:
        (config["axis"],) = config["axis"]
    return class_name, config


def _upgrade_lambda(config: Config) -> Config:
    kind = "function" if config.get("function_type") == "function" else "__lambda__"
    output_shape = config.get("output_shape") if config.get("output_shape_type") == "raw" else None
    return config | {"function": {"class_name": kind, "config": config["function"]}, "output_shape": output_shape}


def _upgrade_value(name: str, value: Any) -> Any:
    if name.endswith("activation") and isinstance(value, str):
        return _ACTIVATIONS.get(value, value)
    if name == "dtype" and isinstance(value, dict):
        return value["config"]["name"]
    if name.endswith("_initializer") and isinstance(value, dict):
        return value | {"config": {key: item for key, item in value["config"].items() if key != "dtype"}}
    return value

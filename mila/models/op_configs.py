"""Ops within a functional model, under the class names and configs that Keras saves them with."""

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np

from mila import dtypes, registry, tree
from mila.graph import PUBLIC_OPS
from mila.layers.symbolic import Call, RecordedOp, symbols_in
from mila.registry import marks

_MODULES = {
    "nn": """relu relu6 sigmoid softplus softsign silu log_sigmoid leaky_relu hard_sigmoid hard_silu elu selu gelu celu
        glu hard_tanh softmax log_softmax max_pool average_pool conv depthwise_conv separable_conv conv_transpose
        adaptive_average_pool adaptive_max_pool fold unfold depth_to_space space_to_depth
        one_hot multi_hot binary_crossentropy categorical_crossentropy sparse_categorical_crossentropy moments normalize
        dot_product_attention batch_normalization layer_normalization rms_normalization ctc_decode ctc_loss psnr
        hard_shrink soft_shrink sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink threshold""",
    "core": "scatter scatter_update slice slice_update stop_gradient unstack cast saturate_cast convert_to_tensor",
    "einops": "rearrange",
    "math": """segment_sum top_k in_top_k logsumexp rsqrt erf extract_sequences fft fft2 ifft2 rfft irfft stft istft
        logdet segment_max segment_min segment_prod cdist gammainc erfc erfinv lgamma""",
    "linalg": """norm cholesky cholesky_inverse det eigh inv lstsq lu_factor matrix_power matrix_rank pinv qr solve
        solve_triangular svd""",
    "image": """resize extract_patches affine_transform crop_images pad_images elastic_transform gaussian_blur
        hsv_to_rgb rgb_to_hsv rgb_to_grayscale map_coordinates perspective_transform reconstruct_patches
        scale_and_translate sobel_edges ssim""",
}
"""Where Keras keeps an op's class, if not in `numpy`."""

_CLASS_NAMES = {"batch_normalization": "BatchNorm", "layer_normalization": "LayerNorm", "rms_normalization": "RMSNorm"}
_CLASS_NAMES |= {"hsv_to_rgb": "HSVToRGB", "rgb_to_hsv": "RGBToHSV", "rgb_to_grayscale": "RGBToGrayscale"}
_CLASS_NAMES |= {name: name.upper() for name in ("fft", "fft2", "ifft2", "rfft", "irfft", "stft", "istft", "ssim")}
_CLASS_NAMES |= {"ctc_decode": "CTCDecode", "ctc_loss": "CTCLoss", "psnr": "PSNR", "svd": "SVD"}
_CLASS_NAMES |= {"allclose": "AllClose", "isin": "IsIn", "searchsorted": "SearchSorted", "cdist": "CDist"}
_ALIASES = {"Abs": "Absolute", "Amax": "Max", "Amin": "Min", "TrueDivide": "Divide"}

_OPERANDS = """x x1 x2 xs a operands condition indices key inputs updates values start_indices variable target output
    images transform kernel depthwise_kernel pointwise_kernel query value bias mask scale constant_values weights mean
    variance gamma beta data segment_ids segments targets predictions start stop step rtol atol coordinates
    start_points end_points image1 image2 patches translation y q array sorted_sequence condlist choicelist default
    tensor pattern"""
"""The parameters that Keras passes in each call. It keeps the others in the op's config."""
_ALSO_OPERANDS = {("full", "fill_value"), ("full_like", "fill_value"), ("batch_normalization", "offset")}
_ALSO_OPERANDS |= {("scale_and_translate", "output_shape")}
_ALSO_OPERANDS |= {(op, "b") for op in ("lstsq", "solve", "solve_triangular")} | {("ctc_decode", "sequence_lengths")}
_ALSO_OPERANDS |= {("ctc_loss", "target_length"), ("ctc_loss", "output_length"), ("digitize", "bins")}
_NO_OPERANDS = {("allclose", "rtol"), ("allclose", "atol"), ("bincount", "weights"), ("trapezoid", "x")}
_WITHOUT_DEFAULTS = ("layer_normalization", "rms_normalization")
"""Keras needs all of their operands, also those that are None."""


class _MarkedOp(RecordedOp):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with marks.applying(marks.of(self)):
            return super().__call__(*args, **kwargs)


def recorded(op: str, name: str | None, its_marks: Collection[str]) -> RecordedOp:
    operation = (_MarkedOp if its_marks else RecordedOp)(op, name)
    marks.put(operation, its_marks)
    return operation


def _class_name(op: str) -> str:
    return _CLASS_NAMES.get(op) or "".join(word.capitalize() for word in op.split("_"))


def _signature(op: str) -> inspect.Signature:
    return inspect.signature(PUBLIC_OPS.get(op, lambda x: x))  # `mask_of` is recorded, but not public.


def _is_operand(op: str, parameter: str) -> bool:
    if parameter in _OPERANDS.split():
        return (op, parameter) not in _NO_OPERANDS
    return (op, parameter) in _ALSO_OPERANDS


def split(call: Call) -> tuple[dict[str, Any], tuple[Any, ...], dict[str, Any]]:
    """A recorded op's entry in a model's config, and the arguments that remain for its call."""
    op = call.operation.op
    bound = _signature(op).bind(*call.args, **call.kwargs)
    stated = set(bound.arguments)
    bound.apply_defaults()
    config: dict[str, Any] = {"name": call.operation.name}
    args, kwargs = [], dict[str, Any]()
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        if op == "numpy_function" and registry.is_nameless(value):
            config[name] = {"class_name": "function", "config": registry.NAMELESS, "reason": "it is NumPy's code"}
        elif parameter.kind is parameter.VAR_KEYWORD:
            kwargs |= value
        elif not (_is_operand(op, name) or symbols_in(value)):
            config[name] = tree.map_structure(_dtype_as_name, value)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            args += value
        elif parameter.default is parameter.empty:
            args.append(np.array(value) if op == "get_item" and isinstance(value, list) else value)
        elif name in stated or op in _WITHOUT_DEFAULTS:
            kwargs[name] = value
    module = next((module for module, names in _MODULES.items() if op in names.split()), "numpy")
    entry = {"module": f"keras.src.ops.{module}", "class_name": _class_name(op), "config": registry.serialize(config)}
    return entry | {"registered_name": entry["class_name"]} | marks.listed(call.operation), tuple(args), kwargs


def _dtype_as_name(value: Any) -> Any:
    return dtypes.standardize(value) if isinstance(value, type | np.dtype) else value


def op_of(entry: dict[str, Any]) -> str | None:
    """The op that an entry names, or None if it names a layer. Keras's `.h5` files give no module."""
    module, name = entry.get("module"), entry["class_name"]
    is_layer = "trainable" in entry["config"] or entry.get("registered_name") or registry.get_registered_object(name)
    is_op = module.startswith("keras.src.ops") if module else not is_layer
    if not is_op:
        return None
    op = next((op for op in (*PUBLIC_OPS, "mask_of") if _class_name(op) == _ALIASES.get(name, name)), None)
    if op is None and module:
        raise ValueError(f"The model uses Keras's op {name}, which mila does not have.")
    return op


def replay(op: str, entry: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """The inverse of `split`: calls the op."""
    signature, config = _signature(op), entry["config"]
    given = {name: _tupled(value) for name, value in registry.deserialize(config).items() if name != "name"} | kwargs
    if op == "rearrange":
        given = {"axes_lengths": kwargs}
    for name, value in given.items():
        if name not in signature.parameters and name not in ("dtype", "trainable") and value not in (None, False):
            raise ValueError(f"The model uses the op `{op}` with {name}={value!r}, which mila does not support.")
    if "data_format" in signature.parameters:
        given["data_format"] = given.get("data_format") or "channels_last"
    bound, remaining = signature.bind_partial(), list(args)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            bound.arguments[name], remaining = tuple(remaining), []
        elif name in given:
            bound.arguments[name] = given[name]
        elif remaining:
            bound.arguments[name] = _tupled(remaining.pop(0)) if op == "get_item" else remaining.pop(0)
    return recorded(op, config.get("name"), marks.stated(entry))(*bound.args, **bound.kwargs)


def _tupled(value: Any) -> Any:
    """JSON has no tuples."""
    return tuple(value) if isinstance(value, list) else value

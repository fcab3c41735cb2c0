"""Which methods a layer's class overrides, and the refusal of those that only Keras's layers would call."""

import inspect
from functools import lru_cache
from operator import attrgetter
from typing import Any

from mila.introspection.code_names import names_in
from mila.registry import is_own

_TRANSFORMS = """transform_images transform_labels transform_bounding_boxes transform_segmentation_masks
    transform_single_image transform_single_label transform_single_bounding_box transform_single_segmentation_mask"""
_UNCALLED = {
    "Layer": "symbolic_call _assert_input_compatibility _maybe_build _post_build _set_mask_metadata _setattr_hook",
    "Model": "make_train_function make_test_function make_predict_function stateless_compute_loss",
    "Optimizer": """_backend_apply_gradients _backend_update_step _backend_reset_gradient_accumulators
        _backend_increment_gradient_accumulators _filter_empty_gradients _update_model_variables_moving_average""",
    "LossScaleOptimizer": "check_finite",
    "Muon": "transpose_last_axis _adamw_update_step _muon_update_step",
    "ModelCheckpoint": "_should_save_model _should_save_on_batch",
    "BackupAndRestore": "_load_model _save_model _should_save_on_batch",
    "TensorBoard": "_collect_learning_rate _log_epoch_metrics _log_weights",
    "Merge": "_apply_merge_op_and_or_mask",
    "_SingleHead": "_validate_inputs",
    "MultiHeadAttention": "_make_output_dense",
    "Conv1D": "_compute_causal_padding",
    "BatchNormalization": "_renorm_correction_and_moments _compose_transforms _update_renorm_statistics",
    "GroupNormalization": "_apply_normalization _reshape_into_groups",
    "Dropout": "_get_noise_shape",
    "RNN": "_create_state_variables _maybe_config_dropout_masks _maybe_reset_dropout_masks",
    "Cell": "reset_dropout_mask reset_recurrent_dropout_mask",
    "LSTMCell": "_compute_carry_and_output _compute_carry_and_output_fused",
    "UpSampling2D": "_resize_images",
    "UpSampling3D": "_resize_volumes",
    "ImageLayer": f"get_random_transformation _transform_images {_TRANSFORMS}",
    "CategoryEncoding": "_encode",
    "TextVectorization": "_preprocess",
}
"""By the name of mila's class."""


def overrides(layer: object, method: str) -> bool:
    """Whether its class has another method of this name than `Layer` has."""
    return bool(getattr(type(layer), method).__module__ != "mila.layers.layer")


def is_replaced(layer: object, *methods: str) -> bool:
    """Whether one of these is not mila's, by an override or by an assignment to the layer."""
    functions = (getattr(getattr(layer, method), "__func__", None) for method in methods)
    return not all(function is not None and is_own(function) for function in functions)


def alias(name: str) -> Any:
    """Another name for an attribute, under which Keras's subclasses read and set it."""
    return property(attrgetter(name), lambda layer, value: setattr(layer, name, value))


@lru_cache(maxsize=1024)
def ignored(cls: type) -> frozenset[str]:
    """Keras's hooks that nothing would call on this class. A subclass may well call its own method of such a name."""
    ours = [base for base in cls.__mro__ if is_own(base)]
    hooks = {name for base in ours for name in _UNCALLED.get(base.__name__, "").split()}
    defined = {name for base in ours for name in vars(base)}
    theirs = [item for base in cls.__mro__ if base not in ours for item in vars(base).items()]
    called = {name for own_name, member in theirs for name in names_in(_code_of(member)) if name != own_name}
    return frozenset(hooks - defined - called)


def refusal(cls: type, name: str, instead: str = "call") -> ValueError:
    return ValueError(
        f"{cls.__name__} replaces `{name}`, which Keras's class would call and mila's does not. Override `{instead}`."
    )


def require_none_overridden(cls: type, instead: str = "call") -> None:
    for name in sorted(ignored(cls)):
        if hasattr(cls, name):
            raise refusal(cls, name, instead)


def _code_of(member: object) -> object:
    return getattr(inspect.unwrap(member), "__code__", None) if inspect.isfunction(member) else None

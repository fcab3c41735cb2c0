"""Devices and their operations, and the helpers that Keras keeps under this name."""

from mila.backend.core import Buffer, DeviceContext, Operation, Spec
from mila.backend.policy import create_operation, get_context
from mila.config import (
    backend,
    clear_session,
    epsilon,
    floatx,
    image_data_format,
    set_epsilon,
    set_floatx,
    set_image_data_format,
)
from mila.kinds import is_float_dtype, is_int_dtype, is_keras_tensor, result_type, standardize_dtype
from mila.naming import get_uid

__all__ = [
    "Buffer",
    "DeviceContext",
    "Operation",
    "Spec",
    "backend",
    "clear_session",
    "create_operation",
    "epsilon",
    "floatx",
    "get_context",
    "get_uid",
    "image_data_format",
    "is_float_dtype",
    "is_int_dtype",
    "is_keras_tensor",
    "result_type",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
    "standardize_dtype",
]

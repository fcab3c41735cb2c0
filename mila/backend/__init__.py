"""Devices and their operations, and the settings that Keras keeps under this name."""

from mila.backend.core import Buffer, DeviceContext, Operation, Spec
from mila.backend.policy import create_operation, get_context
from mila.config import backend, clear_session, epsilon, floatx, image_data_format, set_floatx, set_image_data_format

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
    "image_data_format",
    "set_floatx",
    "set_image_data_format",
]

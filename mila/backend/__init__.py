"""Devices and their operations, and the settings that Keras keeps under this name."""

from mila.backend.buffer import Buffer, Spec
from mila.backend.context import DeviceContext
from mila.backend.operation import Operation, create_operation
from mila.backend.policy import get_context
from mila.config import backend, clear_session, epsilon, floatx, image_data_format, set_floatx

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
]

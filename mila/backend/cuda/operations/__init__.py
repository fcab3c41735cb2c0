"""Importing this registers every CUDA operation."""

from mila.backend.cuda.operations import (  # noqa: F401
    activations,
    adamw,
    attention,
    checking,
    collectives,
    cross_entropy,
    elementwise,
    indexing,
    layer_norm,
    linear,
    reductions,
    structured,
)
from mila.backend.portable.movement import register_movement

register_movement("cuda")

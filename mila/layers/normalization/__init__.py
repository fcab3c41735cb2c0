"""Layers that normalize activations."""

from mila.layers.normalization.group import GroupNormalization
from mila.layers.normalization.length import RMSNormalization, UnitNormalization

__all__ = ["GroupNormalization", "RMSNormalization", "UnitNormalization"]

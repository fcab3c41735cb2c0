"""Layers that normalize activations."""

from mila.layers.normalization.batch import BatchNormalization
from mila.layers.normalization.group import GroupNormalization
from mila.layers.normalization.layer import LayerNormalization
from mila.layers.normalization.length import RMSNormalization, UnitNormalization

__all__ = ["BatchNormalization", "GroupNormalization", "LayerNormalization", "RMSNormalization", "UnitNormalization"]

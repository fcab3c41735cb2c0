"""Attention layers."""

from mila.layers.attention.grouped_query import GroupedQueryAttention
from mila.layers.attention.multi_head import MultiHeadAttention
from mila.layers.attention.single_head import AdditiveAttention, Attention

__all__ = ["AdditiveAttention", "Attention", "GroupQueryAttention", "GroupedQueryAttention", "MultiHeadAttention"]

GroupQueryAttention = GroupedQueryAttention

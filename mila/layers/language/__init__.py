"""Layers of language models that Keras itself does not have."""

from mila.layers.language.causal_attention import CausalSelfAttention
from mila.layers.language.rotary import RotaryEmbedding

__all__ = ["CausalSelfAttention", "RotaryEmbedding"]

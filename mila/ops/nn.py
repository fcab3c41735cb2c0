"""The neural-network ops, under the second name that Keras gives them."""

# ruff: noqa: F403
from mila.ops.activations import *
from mila.ops.activations import gelu, relu
from mila.ops.attention import dot_product_attention
from mila.ops.bags import *
from mila.ops.creation import one_hot
from mila.ops.crossentropy import *
from mila.ops.ctc import *
from mila.ops.linalg.norms import normalize
from mila.ops.normalization import *
from mila.ops.reductions import moments
from mila.ops.signal.noise import *
from mila.ops.structured.adaptive import *
from mila.ops.structured.blocks import *
from mila.ops.structured.public import *

__all__ = ["dot_product_attention", "gelu", "moments", "normalize", "one_hot", "relu"]
__all__ += [name for name in dir() if callable(globals()[name]) and name not in __all__]  # What the stars gave.

"""Keras's ops. They take tensors, variables, arrays and numbers, and run at once unless a function is being traced."""

# ruff: noqa: F403
from mila.ops import image, linalg, nn, numpy
from mila.ops import patterns as patterns
from mila.ops.activations import *
from mila.ops.activations import gelu, relu
from mila.ops.arithmetic import *
from mila.ops.attention import dot_product_attention
from mila.ops.bags import *
from mila.ops.bitwise import *
from mila.ops.control import *
from mila.ops.core import *
from mila.ops.creation import *
from mila.ops.crossentropy import *
from mila.ops.ctc import *
from mila.ops.custom import custom_gradient
from mila.ops.divisors import *
from mila.ops.einstein import einsum
from mila.ops.functions import *
from mila.ops.host import *
from mila.ops.indexing import *
from mila.ops.joining import *
from mila.ops.linalg import *
from mila.ops.linalg.diagonals import diag, diagonal, trace
from mila.ops.linalg.norms import normalize
from mila.ops.linalg.systems import logdet, slogdet
from mila.ops.logic import *
from mila.ops.normalization import *
from mila.ops.products import *
from mila.ops.rearranging import *
from mila.ops.reductions import *
from mila.ops.segments import *
from mila.ops.shapes import *
from mila.ops.signal.frames import *
from mila.ops.signal.noise import *
from mila.ops.signal.transforms import *
from mila.ops.signal.windows import *
from mila.ops.signs import *
from mila.ops.sorting import *
from mila.ops.special import *
from mila.ops.statistics.counting import *
from mila.ops.statistics.nans import *
from mila.ops.statistics.pairs import *
from mila.ops.statistics.quantiles import *
from mila.ops.statistics.searching import *
from mila.ops.structured.adaptive import *
from mila.ops.structured.blocks import *
from mila.ops.structured.public import *
from mila.ops.transformations import *
from mila.ops.updates import *

__all__ = ["custom_gradient", "diag", "diagonal", "dot_product_attention", "einsum", "normalize", "trace"]
__all__ += ["logdet", "slogdet"]
__all__ += ["gelu", "image", "linalg", "nn", "numpy", "relu"]
__all__ += [name for name in dir() if callable(globals()[name]) and name not in __all__]  # What the stars gave.

"""The NumPy-style ops, under the second name that Keras gives them."""

# ruff: noqa: F403
from mila.ops.arithmetic import *
from mila.ops.bitwise import *
from mila.ops.core import *
from mila.ops.creation import *
from mila.ops.divisors import *
from mila.ops.einstein import einsum
from mila.ops.functions import *
from mila.ops.indexing import *
from mila.ops.joining import *
from mila.ops.linalg.diagonals import diag, diagonal, trace
from mila.ops.linalg.systems import slogdet
from mila.ops.logic import *
from mila.ops.products import *
from mila.ops.reductions import *
from mila.ops.shapes import *
from mila.ops.signal.windows import *
from mila.ops.signs import *
from mila.ops.sorting import *
from mila.ops.special import *
from mila.ops.statistics.counting import *
from mila.ops.statistics.nans import *
from mila.ops.statistics.pairs import *
from mila.ops.statistics.quantiles import *
from mila.ops.statistics.searching import *
from mila.ops.transformations import vectorize

__all__ = ["diag", "diagonal", "einsum", "slogdet", "trace", "vectorize"]
__all__ += [name for name in dir() if callable(globals()[name]) and name not in __all__]  # What the stars gave.

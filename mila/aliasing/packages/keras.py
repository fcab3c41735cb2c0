"""mila, as `keras`. Only `mila.alias()` puts this folder on the search path."""

import random as _random
import sys

import mila
from mila import *  # noqa: F403
from mila.aliasing import internals, modules, seeding

__version__ = "3.16.0"
"""The release of Keras whose API this is. Libraries choose their code by it."""
__path__: list[str] = []
__all__ = mila.__all__


def version() -> str:
    return __version__


_random.seed = seeding.seed
src = modules.made("keras.src", internals.SOURCES)
modules.enter("keras", sys.modules[__name__])

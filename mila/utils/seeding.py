import random

import numpy as np

from mila import checks
from mila.random import seeds


def set_random_seed(seed: int) -> None:
    """Seeds mila, Python's `random` and NumPy's global generator, so that a program repeats itself."""
    seed = checks.integer("set_random_seed", "seed", seed, least=0)
    random.seed(seed)
    np.random.seed(seed)
    seeds.set_seed(seed)

"""Random tensors, and the generators that seed them."""

from mila import registry
from mila.random.sampling import categorical, dropout, normal, randint, shuffle, truncated_normal, uniform
from mila.random.seeds import SeedGenerator

__all__ = ["SeedGenerator", "categorical", "dropout", "normal", "randint", "shuffle", "truncated_normal", "uniform"]

registry.register_builtins("random", {"SeedGenerator": SeedGenerator})

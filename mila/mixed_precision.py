"""Training in 16 bits: the global dtype policy, and loss scaling for float16."""

from mila.config import dtype_policy, set_dtype_policy
from mila.dtype_policies import DTypePolicy
from mila.optimizers import LossScaleOptimizer

__all__ = [
    "DTypePolicy",
    "LossScaleOptimizer",
    "Policy",
    "dtype_policy",
    "global_policy",
    "set_dtype_policy",
    "set_global_policy",
]

Policy = DTypePolicy
global_policy = dtype_policy
set_global_policy = set_dtype_policy

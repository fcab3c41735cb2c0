"""The subgraphs that become fused ops, however a model spells them."""

from mila.ops.patterns import attention as attention
from mila.ops.patterns import lookups as lookups
from mila.ops.patterns import losses as losses
from mila.ops.patterns import products as products
from mila.ops.patterns import transposes as transposes

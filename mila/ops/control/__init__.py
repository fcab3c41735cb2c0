"""Branches and loops. Eagerly they are Python's. In a trace their functions are traced once, and become one node."""

from mila.ops.control.associative import associative_scan
from mila.ops.control.branches import cond, switch
from mila.ops.control.loops import fori_loop, map, scan, vectorized_map, while_loop

__all__ = ["associative_scan", "cond", "fori_loop", "map", "scan", "switch", "vectorized_map", "while_loop"]

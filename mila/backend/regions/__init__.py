"""Regions: loop nests of elementwise functions, views and reductions, from which each device generates its kernels."""

from mila.backend.regions.region import Access, Builder, Instruction, Region, Span
from mila.backend.regions.walk import Walk

__all__ = ["Access", "Builder", "Instruction", "Region", "Span", "Walk"]

"""Convolution, pooling and recurrence."""

from mila.ops.structured import patterns as patterns

"""Convolution, pooling, batch normalization and recurrence."""

from mila.ops.structured import patterns as patterns

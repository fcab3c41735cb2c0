"""Convolution, pooling, batch normalization and recurrence."""

from mila.backend.cpu.operations.structured import batch_norm, convolution, pooling, recurrence  # noqa: F401

"""Convolution, pooling, batch normalization and recurrence."""

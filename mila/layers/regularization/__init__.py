"""Layers that work against overfitting."""

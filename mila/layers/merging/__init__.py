"""Layers that merge a list of tensors."""

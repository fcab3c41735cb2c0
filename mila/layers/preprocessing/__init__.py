"""Layers that prepare numbers, categories and text."""

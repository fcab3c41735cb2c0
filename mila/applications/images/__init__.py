"""Convolutional networks for images: a file for each architecture, and in `catalog.py` a row for each variant."""

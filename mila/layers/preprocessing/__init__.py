"""Layers that prepare numbers, categories and text."""

AS_IN_KERAS = "keras_preprocessing"
"""The mark of layers from files of Keras or of format version 1, which keep the numbers that they gave there."""

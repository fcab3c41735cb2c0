"""Keras's two ways to arrange weights in HDF5."""

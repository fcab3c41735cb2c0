"""Recurrent layers, their cells, and the wrappers that apply a layer along time."""

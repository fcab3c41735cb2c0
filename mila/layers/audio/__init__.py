"""Layers that turn waveforms into spectrograms."""

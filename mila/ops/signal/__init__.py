"""Fourier transforms, frames and windows. A complex tensor is a pair of its real and imaginary parts."""

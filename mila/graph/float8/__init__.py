"""Products in 8-bit floats, whose scales are measured from the very values that they scale."""

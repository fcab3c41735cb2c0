"""Integer codes for a kernel or table, or products with it in 8-bit floats: of one layer, and of a whole model."""

"""Integer codes in the place of a kernel or table: of one layer, and of a whole model."""

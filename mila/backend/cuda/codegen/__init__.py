"""From CUDA source to cubins."""

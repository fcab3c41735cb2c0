"""Hugging Face checkpoints: their files, and the names that each family has for its settings and weights."""

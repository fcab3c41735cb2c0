"""Layers of language models that Keras itself does not have."""

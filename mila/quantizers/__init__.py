"""The forms that a layer's matrix can take."""

"""The models that `from_pretrained` gives: a few classes, each for several families."""

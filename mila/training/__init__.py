"""The loops of `fit`, `evaluate` and `predict`. `Model` inherits them from `trainer.Trainer`."""

"""What a model holds beside its config, a module for each kind, and the `Restoration` that gives it back."""

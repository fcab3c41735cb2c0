"""What a `Dataset` is made of: stages that pass on elements which are not yet loaded."""

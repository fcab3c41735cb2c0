"""One block, and the few models that are made of it. A `Style` says how they differ."""

"""From data as people have it to batches. `mila.utils` gives the public names."""

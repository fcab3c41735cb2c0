"""Files on the disk, which know nothing of layers: HDF5, zip archives, shards, and mila's own group."""

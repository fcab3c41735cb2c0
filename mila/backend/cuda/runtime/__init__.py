"""The context, its memory, streams and graphs, and the way to NVIDIA's libraries."""

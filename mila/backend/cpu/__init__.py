"""The CPU: single-threaded Numba kernels, and one team of threads that runs them from a table."""

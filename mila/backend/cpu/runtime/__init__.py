"""The context, and the team of threads that runs its kernels."""

"""NVIDIA GPUs: our own kernels through NVRTC and CuPy, products through cuBLASLt, and steps as CUDA graphs."""

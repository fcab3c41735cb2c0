"""`python -m mila check`: every kernel beside the definition that it must agree with, on this machine's devices."""

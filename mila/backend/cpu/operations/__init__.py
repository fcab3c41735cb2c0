"""The CPU operations, and their kernels. The policy imports all that is here when it opens the device."""

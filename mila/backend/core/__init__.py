"""What all devices have in common: buffers, contexts, contracts and operations. It knows no device."""

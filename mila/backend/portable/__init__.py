"""Operations, and halves of operations, that are the same on every device."""

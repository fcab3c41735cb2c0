"""The contract of each operation type: one statement of shapes and errors that all devices share."""

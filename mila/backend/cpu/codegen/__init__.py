"""From Python functions over pointers and vectors to machine code."""

"""From a Python function to a program that replays it: passes, the memory plan, and when to trace again."""

from mila.compiler import control  # noqa: F401  Registers its operations.

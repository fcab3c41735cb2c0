"""From a Python function to a program that replays it: passes, the memory plan, and when to trace again."""

"""Ops that describe data: by its order, its counts and its spread, and with its NaN left out."""

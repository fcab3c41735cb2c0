"""Tensors, variables, ops and their bindings, tracing and differentiation."""

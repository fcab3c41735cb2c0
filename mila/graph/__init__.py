"""Tensors, variables, tracing, differentiation, and the programs that replay a traced function. All internal."""

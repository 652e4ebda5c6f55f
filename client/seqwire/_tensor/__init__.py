"""Tensors, and calls of operations on them. `calls.call` sends every operation."""

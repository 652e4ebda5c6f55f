"""Passes over a graph's values. Each takes the outputs, and returns equal ones."""

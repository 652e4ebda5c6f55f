"""Layers and optimisers, and the checkpoints that hold their state."""

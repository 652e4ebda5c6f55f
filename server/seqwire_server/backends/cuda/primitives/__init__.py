"""The primitives on a GPU. Only `device` and `blas` need one: the rest plans launches."""

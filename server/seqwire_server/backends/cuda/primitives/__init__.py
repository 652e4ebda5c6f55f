"""The primitives on a GPU. Only `engine` and `blas` need one: the rest plans launches."""

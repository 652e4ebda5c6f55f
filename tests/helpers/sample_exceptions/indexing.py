# PyTorch leaves open which of equal elements these name. test_indexing.py has the other cases.
OTHER_VALUES = {"sort", "msort", "argsort", "topk", "kthvalue"}

# The CPU finds their bins in 16-bit arithmetic, which puts some elements in a neighbouring one.
UNSUPPORTED = {"histc": "no 16-bit floats"}

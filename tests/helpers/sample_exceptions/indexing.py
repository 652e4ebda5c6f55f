# PyTorch leaves open which of equal elements these name. test_indexing.py has the other cases.
OTHER_VALUES = {"sort", "argsort", "topk", "kthvalue"}

# PyTorch leaves open which of equal elements these name. test_sorting.py has none that are equal.
OTHER_VALUES = {"topk", "kthvalue"}

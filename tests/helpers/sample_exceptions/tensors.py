# Uninitialised memory.
OTHER_VALUES = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}

ON_THE_CPU = {
    "tensor_split": lambda x, rest, options: (
        x,
        [each.cpu() if hasattr(each, "cpu") else each for each in rest],
        options,
    ),
}

import torch

OTHER_VALUES = {
    # In some samples the true gradient is 0, and both sides give the rounding of large terms.
    ("cov", torch.bfloat16),
    # Uninitialised memory.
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

# Going backward, the CPU rounds a quotient to 16 bits before it truncates that.
IN_FLOAT64 = {"fmod": (torch.float16, torch.bfloat16)}

# The CPU's gradient has the float32 nearest to 1/6.
SLACK = {"nn.functional.hardsigmoid": {torch.float64: 100}}


def has_zero_gradient(name, sample):
    """A single element is normalised to its sign. Both sides' gradients are then rounding alone."""
    if name != "nn.functional.normalize":
        return False
    return not sample.input.dim() or sample.input.shape[sample.kwargs.get("dim", 1)] == 1

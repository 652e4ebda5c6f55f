import torch

OTHER_VALUES = {
    # In some samples the true gradient is 0, and both sides give the rounding of large terms.
    *((name, torch.bfloat16) for name in ("cov", "nn.functional.normalize")),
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

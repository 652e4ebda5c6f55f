import torch

_HALVES = torch.float16, torch.bfloat16


def _functional(names):
    return [f"nn.functional.{name}" for name in names.split()]


# Only the CPU has these for integers. CUDA refuses them too.
UNSUPPORTED = dict.fromkeys(
    _functional("""
        conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d avg_pool1d
        avg_pool2d avg_pool3d max_pool2d max_pool3d local_response_norm interpolate.bilinear
        interpolate.bicubic upsample_bilinear
    """),
    "takes floating types",
)
for _name in (
    "max_pool2d_with_indices_backward",
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
):
    UNSUPPORTED[_name] = "takes floating types"

IN_FLOAT64 = {
    # The CPU rounds the saved statistics to 16 bits. The device, like CUDA, gives float32.
    **dict.fromkeys(["native_batch_norm", "_native_batch_norm_legit"], _HALVES),
    **dict.fromkeys(["_batch_norm_with_update", "native_group_norm"], _HALVES),
    **dict.fromkeys(_functional("batch_norm group_norm"), _HALVES),
    # For a row of one element, the CPU's gradient in float32 is also 4e-5 where it should be 0.
    **dict.fromkeys(["native_layer_norm", *_functional("layer_norm")], (*_HALVES, torch.float32)),
    # The CPU works out the coordinates in 16 bits.
    **dict.fromkeys(["grid_sampler_2d", "grid_sampler_3d", *_functional("grid_sample")], _HALVES),
}

SLACK = {
    # For a row of two elements, the gradient's terms nearly cancel. The CPU too is off by 3.5e-7.
    "native_layer_norm": {torch.float32: 4},
    # Its softmax is saturated in some samples, and the CPU is off by 2.6 times the tolerance.
    "nn.MultiheadAttention": {torch.float32: 4},
}

# PyTorch's own code for these sums in float32 on the CPU, and in 16 bits on a device that it does
# not know.
OTHER_VALUES = {
    (name, dtype)
    for name in _functional("linear_cross_entropy.chunked linear_cross_entropy.chunked_none")
    for dtype in _HALVES
}

"""Special functions, over their whole ranges."""

import pytest
import torch

from helpers.torch_device import assert_same_results


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_erfinv_from_tiny_values_to_the_poles(device, dtype):
    small = torch.logspace(-30, 0, 121, dtype=torch.float64)
    x = torch.cat([small, 1 - small, torch.linspace(0, 1.5, 61)]).to(dtype)
    x = torch.cat([x, -x])
    # The CPU's own loses digits near the poles, which those of the normal quantile keep.
    size = x.double().abs()
    expected = torch.where(size < 0.5, size.erfinv(), -torch.special.ndtri((1 - size) / 2) / 2**0.5)
    torch.testing.assert_close(
        x.to(device).erfinv_().cpu(),
        expected.copysign(x).to(dtype),
        rtol=torch.finfo(dtype).eps * (16 if dtype.itemsize > 2 else 1),
        atol=0,
        equal_nan=True,
    )


@pytest.mark.parametrize("options", [(), (False,), (True, 5.0)])
@pytest.mark.parametrize("dtype", [None, torch.float64])
def test_kaiser_windows(device, options, dtype):
    for length in (0, 1, 9, 9):
        window = torch.kaiser_window(length, *options, dtype=dtype, device=device)
        assert window.device == device
        assert_same_results(window, torch.kaiser_window(length, *options, dtype=dtype))

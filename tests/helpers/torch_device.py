"""Running the same PyTorch code on the CPU, which is the oracle, and on seqwire's device."""

import torch
from torch.utils._pytree import tree_leaves, tree_map

from seqwire.torch._device.state import STATE

# Of each element, and of the largest in its tensor. Both sides round, in different orders.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def moved(values, device):
    """Copies with the same strides, offsets and shared storages. Devices are replaced too."""
    storages, tensors = {}, {}

    def move(value):
        if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
            return torch.device(device)
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in tensors:
            if (storage := value.untyped_storage())._cdata not in storages:
                storages[storage._cdata] = value.new_empty(0).set_(storage).to(device, copy=True)
            view = storages[storage._cdata].as_strided(
                value.shape, value.stride(), value.storage_offset()
            )
            tensors[id(value)] = view.detach().requires_grad_(value.requires_grad)
        return tensors[id(value)]

    return tree_map(move, values)


def assert_same_results(found, expected, *, values=True, tolerance=None, slack=1, rounds=False):
    """Nested results. The tolerance is by default that of each tensor's type, times `slack`.

    With `rounds`, those expected in float64 are first rounded to the types that were found.
    """
    found, expected = tree_leaves(found), tree_leaves(expected)
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert type(ours) is type(theirs)
            assert not values or ours == theirs or (ours != ours and theirs != theirs)
            continue
        ours, theirs = ours.detach().cpu(), theirs.detach()
        if rounds and theirs.dtype == torch.float64:
            theirs = theirs.to(ours.dtype)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if values:
            own = (
                slack * (tolerance or TOLERANCES.get(theirs.dtype, 0)) * theirs.is_floating_point()
            )
            finite = theirs[theirs.isfinite()].double().abs() if own else ours[None][:0]
            largest = max(finite.max().item(), 1e-2) if finite.numel() else 0
            torch.testing.assert_close(ours, theirs, rtol=own, atol=own * largest, equal_nan=True)


def with_gradients(function, arguments, leaves=()):
    """Its results, and the gradients of a fixed mixture of them for all that require one."""
    inputs = [x for x in [*tree_leaves(arguments), *leaves] if getattr(x, "requires_grad", False)]
    results = function(*arguments)
    outputs = [y for y in tree_leaves(results) if getattr(y, "requires_grad", False)]
    if not (inputs and outputs):
        return results, []
    random = torch.Generator().manual_seed(0)
    upstream = [torch.randn(y.shape, generator=random).to(y) for y in outputs]
    found = torch.autograd.grad(outputs, inputs, upstream, allow_unused=True)
    return results, [
        torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)
    ]


def assert_like_the_cpu(device, function, *arguments, **options):
    """Forward and backward, and a second time, when the device takes its calls from the cache."""
    expected = with_gradients(function, moved(arguments, "cpu"))
    for _ in range(2):
        assert_same_results(with_gradients(function, moved(arguments, device)), expected, **options)


def commands_and_waits(function, *arguments):
    """How many commands it sends to the server, and how many of those ask for a reply."""
    link = STATE.link
    commands, waits = link.last_id, link.traffic.round_trips
    function(*arguments)
    return link.last_id - commands, link.traffic.round_trips - waits

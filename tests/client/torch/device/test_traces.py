"""A call that comes from the cache does all that the first one did."""

import functools

import pytest
import torch

from helpers.torch_device import assert_like_the_cpu, assert_same_results
from seqwire.torch._device.calls import ops


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(torch.arange, 5),
        functools.partial(torch.linspace, 0, 1, 3),
        functools.partial(torch.eye, 2),
        lambda out: torch.neg(out.new_ones(3), out=out),
    ],
    ids=["arange", "linspace", "eye", "neg"],
)
def test_an_out_that_has_room_is_resized_each_time(device, make):
    for _ in range(3):
        out = torch.zeros(8, device=device).resize_(0)
        make(out=out)
        assert_same_results(out, make(out=torch.empty(0)))


def test_a_result_of_a_list_can_grow_without_its_neighbour(device):
    first, second = torch._foreach_add([torch.zeros(2, device=device) for _ in range(2)], 1)
    torch.arange(3.0, out=first)
    assert (first.tolist(), second.tolist()) == ([0, 1, 2], [1, 1])


def test_a_negated_view_is_refused(device):
    (x := torch.ones(2, device=device)) + 1
    with pytest.raises(NotImplementedError, match="negated views"):
        torch._neg_view(x) + 1


@pytest.mark.parametrize("places", [([0, 1], [1, 0]), ([0, 0], [1, 1]), ([0, 1], [0, 1])], ids=str)
def test_lists_that_share_memory_are_taken_in_order(device, places):
    def added(x):
        torch._foreach_add_(*([x[n] for n in own] for own in places))
        return x

    assert_like_the_cpu(device, lambda x: added(x.clone()), torch.arange(6.0).view(2, 3))


def test_a_trace_holds_only_for_the_settings_that_its_parts_read(device, monkeypatch):
    asked, x = [], torch.ones(30, 4, device=device)
    matmul = ops.matmul
    monkeypatch.setattr(ops, "matmul", lambda *given: asked.append(given[-1]) or matmul(*given))
    for allowed in (True, True, False):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        try:
            torch.addbmm(x[0, 0], x[None], x.T[None])
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False
    assert asked == ["fast", "exact"]

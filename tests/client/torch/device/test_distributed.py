"""torch.distributed's collectives and DistributedDataParallel, between two processes."""

import contextlib
import subprocess

import pytest

from helpers.processes import PATIENCE_SECONDS, python

SCRIPT = """
import copy, sys, torch, torch.distributed as dist, seqwire, seqwire.torch

address, store, backend, rank = *sys.argv[1:4], int(sys.argv[4])
device = seqwire.torch.device(seqwire.connect(address))
dist.init_process_group(backend or None, f"file://{store}", rank=rank, world_size=2)

def own():
    return torch.tensor([1.0, 2.0], device=device) + 10 * rank

dist.all_reduce(x := own())
assert x.tolist() == [12, 14]
assert dist.all_reduce(x := own().bfloat16(), dist.ReduceOp.MAX, async_op=True).wait()
assert x.tolist() == [11, 12]
dist.broadcast(x := own().long(), 1)
assert x.tolist() == [11, 12]
dist.all_gather(parts := [torch.empty(2, device=device) for _ in range(2)], own())
assert [each.tolist() for each in parts] == [[1, 2], [11, 12]]
dist.all_gather_into_tensor(x := torch.empty(4, device=device), own())
assert x.tolist() == [1, 2, 11, 12]
dist.reduce(x := own(), 0)
assert rank or x.tolist() == [12, 14]
dist.gather(own(), parts := None if rank else [own(), own()], 0)
assert rank or parts[1].tolist() == [11, 12]
dist.scatter(x := own(), None if rank else [own() + 3, own() + 5], 0)
assert x.tolist() == ([6, 7] if rank else [4, 5])
dist.all_gather_object(objects := [None, None], {"rank": rank})
assert objects == [{"rank": 0}, {"rank": 1}]
dist.barrier()

viewing = {"gradient_as_bucket_view": True, "device_ids": [0]}
for options in [{}, viewing, {"find_unused_parameters": True}]:
    torch.manual_seed(rank)
    layer = torch.nn.Linear(3, 2)
    if "find_unused_parameters" in options:
        layer.unused = torch.nn.Parameter(torch.ones(2))
    model = torch.nn.parallel.DistributedDataParallel(layer.to(device), **options)
    torch.manual_seed(0)
    alone, batch = torch.nn.Linear(3, 2), torch.randn(2, 5, 3)
    for _ in range(3):
        model(batch[rank].to(device)).square().mean().backward()
        alone(batch).square().mean().backward()
    for ours, theirs in zip(model.parameters(), alone.parameters()):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad)
dist.destroy_process_group()
"""


@pytest.mark.parametrize("name", ["gloo", ""], ids=["gloo", "default backend"])
def test_two_ranks(server, tmp_path, name):
    given = "-c", SCRIPT, server.address, tmp_path / "store", name
    options = {"env": {"GLOO_SOCKET_IFNAME": "lo"}, "stderr": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(python(*given, rank, **options)) for rank in range(2)]
        errors = [each.communicate(timeout=PATIENCE_SECONDS)[1] for each in ranks]
        assert [each.returncode for each in ranks] == [0, 0], "\n".join(errors)

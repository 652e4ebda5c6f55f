"""torch.distributed, by way of the client's CPU, whose tensors Gloo takes.

A collective reads its tensors, waits for the other ranks, and uploads what has changed.
"""

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map

from seqwire.torch._device import pinning
from seqwire.torch._device.memory import is_here
from seqwire.torch._device.state import DEVICE_TYPE

# Each of these writes to its first argument, if to any.
_WRITING = """
    _allgather_base_ _reduce_scatter_base_ allgather_ allgather_coalesced_
    allgather_into_tensor_coalesced_ allreduce_ allreduce_coalesced_ alltoall_ alltoall_base_
    broadcast_ gather_ reduce_ reduce_scatter_ reduce_scatter_tensor_coalesced_ scatter_
"""
_CPU = torch.device("cpu")


def register() -> list[torch.library.Library]:
    if not dist.is_available():
        return []
    dist.Backend.default_device_backend_map[DEVICE_TYPE] = dist.Backend.GLOO
    library = torch.library.Library("c10d", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That PyTorch's kernels are replaced.
        for name in (*_WRITING.split(), "barrier"):
            operation = getattr(torch.ops.c10d, name).default
            kernel = functools.partial(_collective, operation, name != "barrier")
            library.impl(operation, kernel, "PrivateUse1")
    return [library]


def _collective(operation: OpOverload, writes: bool, /, *given: Any, **options: Any) -> Any:
    pinning.allow_in_new_tensors()  # For DistributedDataParallel's `find_unused_parameters`.
    names = [each.name for each in operation._schema.arguments]
    _extend_to_the_cpu(dist.ProcessGroup.unbox(given[names.index("process_group")]))
    with torch.no_grad():
        first = tree_map(_read if writes else lambda _: torch.empty(1, device=_CPU), given[0])
        result = operation(first, *tree_map(_read, given[1:]), **options)
        dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()
        targets = tree_leaves(given[0]) if writes else []
        for target, values in zip(targets, tree_leaves(first), strict=False):
            target.copy_(values)
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(targets)
    done = torch._C._distributed_c10d._create_work_from_future(future).boxed()  # type: ignore[attr-defined]
    return (given[0], done) if isinstance(result, tuple) else done


def _read(value: Any) -> Any:
    return value.cpu() if is_here(value) else value


def _extend_to_the_cpu(group: dist.ProcessGroup) -> None:
    """A group that was made with no backend named has one for this device alone."""
    if _CPU not in group._device_types:
        gloo = group._get_backend(torch.device(DEVICE_TYPE))
        group._register_backend(_CPU, dist.ProcessGroup.BackendType.GLOO, gloo)

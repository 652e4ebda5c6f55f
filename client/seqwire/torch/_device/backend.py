"""Registering the device with PyTorch. This relies on private parts of PyTorch."""

import functools

import torch
from torch.utils import backend_registration

from seqwire.torch._device import accelerator, autocast, distributed, guard, kernels, module, storages
from seqwire.torch._device.state import DEVICE_TYPE


@functools.cache  # It also keeps the libraries, whose kernels would go with them.
def register() -> list[torch.library.Library]:
    backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE, module, device_guard=guard.Guard())
    guard.register()
    libraries = [torch.library.Library(namespace, "IMPL") for namespace in ("aten", "_")]
    kernels.register(*libraries)
    autocast.register(*libraries)
    accelerator.register(libraries[0])
    storages.register()
    _start_autograd()
    return libraries + distributed.register()


def _start_autograd() -> None:
    """PyTorch starts its devices' threads once, in a process's first backward pass. If that has
    been, this device has none, and backward passes must stay on the thread that calls them."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.empty(0, device=DEVICE_TYPE, requires_grad=True)
            torch.autograd.grad(leaf.view(0), leaf, leaf.detach())
    except RuntimeError as error:
        if "device_ready_queues_" not in str(error):
            raise
        torch.autograd.set_multithreading_enabled(False)

"""Registering the device with PyTorch. This relies on private parts of PyTorch."""

import functools

import torch
from torch.utils import backend_registration

from seqwire.torch._device import (
    accelerator,
    autocast,
    distributed,
    guard,
    kernels,
    module,
    optimizer_state,
    pinning,
    storages,
)
from seqwire.torch._device.state import DEVICE_TYPE


@functools.cache  # It also keeps the libraries, whose kernels would go with them.
def register() -> list[torch.library.Library]:
    backend_registration._setup_privateuseone_for_python_backend(
        DEVICE_TYPE, module, device_guard=guard.Guard()
    )
    libraries = [torch.library.Library(namespace, "IMPL") for namespace in ("aten", "_")]
    kernels.register(*libraries)
    autocast.register(*libraries)
    accelerator.register()
    pinning.register(libraries[0])
    optimizer_state.register()
    storages.register()
    guard.start_autograd()
    return libraries + distributed.register()

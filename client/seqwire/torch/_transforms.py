"""What happens when PyTorch records or transforms a call. The server needs real values."""

import warnings
from typing import NoReturn

import torch


def is_recording() -> bool:
    """Whether `torch.jit.trace`, `torch.export`, an ONNX export or `make_fx` is making a graph."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # Slow to import.

    return torch._C._get_tracing_state() is not None or get_proxy_mode() is not None


def warn_recorded(name: str) -> None:
    warnings.warn(
        f"seqwire.torch.{name} is recorded as PyTorch's own operator: the traced or exported "
        "graph does not use the server",
        stacklevel=2,
    )


def refuse(name: str, feature: str, advice: str) -> NoReturn:
    raise NotImplementedError(f"seqwire.torch.{name} does not support {feature}. {advice}")


def refuse_script(name: str) -> NoReturn:
    refuse(name, "torch.jit.script", "Use torch.jit.trace or torch.export")


def refuse_forward_mode(name: str) -> NoReturn:
    refuse(name, "forward-mode AD", "Use torch.autograd.grad")


def check_not_symbolic(name: str, *arguments: object) -> None:
    if any(isinstance(argument, torch.fx.Proxy) for argument in arguments):
        advice = "Make it a leaf, with Tracer.is_leaf_module or torch.fx.wrap"
        refuse(name, "torch.fx.symbolic_trace", advice)


def check_not_transformed(name: str) -> None:
    if torch._C._are_functorch_transforms_active():
        refuse(name, "torch.func's transforms", "Use torch.autograd.grad, and a loop for vmap")


def check_not_batched(name: str, *upstream: torch.Tensor | None) -> None:
    """Autograd's own batching of gradients does not go through torch.func."""
    if any(g is not None and torch._C._functorch.is_legacy_batchedtensor(g) for g in upstream):
        refuse(name, "batched gradients", "Leave out is_grads_batched=True or vectorize=True")

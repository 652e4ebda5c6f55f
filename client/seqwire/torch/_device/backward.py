"""Backward passes of the operations that are taken whole, above autograd."""

from collections.abc import Callable

import torch

from seqwire.errors import SeqwireError
from seqwire.torch._autograd import Gradients, first_order
from seqwire.torch._device.failures import translated
from seqwire.torch._device.state import STATE


def backward_of(
    name: str, compute: Callable[[], Gradients], *sources: torch.Tensor | None
) -> Gradients:
    """Compute gradients that depend on `sources`, and cannot be differentiated again."""
    label = f"the backward pass of {name}"
    try:
        return first_order(compute, *sources) if torch.is_grad_enabled() else compute()
    except SeqwireError as error:
        raise translated(error, label) from error
    finally:
        STATE.history.append((STATE.link.last_id, label))

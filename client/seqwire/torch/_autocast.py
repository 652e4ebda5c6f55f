"""The types that torch.nn's recurrent modules return under autocast on the CPU."""

from collections.abc import Sequence

import torch

from seqwire.torch._layouts import Dense, Layout

_ELIGIBLE = torch.float32, torch.bfloat16, torch.float16  # Autocast leaves the others alone.
_ONEDNN_TAKES_PACKED = torch.__version__ >= "2.13"  # If all its sequences have one length.


def output_dtypes(
    module: torch.nn.RNNBase, x: torch.Tensor, states: Sequence[torch.Tensor], layout: Layout
) -> tuple[torch.dtype, torch.dtype, torch.dtype]:
    """Those of y, h and c.

    A matrix product has autocast's type. A GRU's h and an LSTM's c are mixed elementwise with
    their last value, which promotes them by the initial state's type, or without one by x's.
    """
    narrow = torch.get_autocast_dtype("cpu")
    initial = (states[-1] if states else x).dtype
    promoted = torch.promote_types(narrow, initial) if initial in _ELIGIBLE else narrow
    if module.proj_size:
        return narrow, narrow, promoted
    if module.mode == "GRU" or (module.mode == "LSTM" and not _uses_onednn(x, layout)):
        return promoted, promoted, promoted
    return narrow, narrow, narrow


def _uses_onednn(x: torch.Tensor, layout: Layout) -> bool:
    """Whether PyTorch would run an LSTM as one oneDNN call, which autocast narrows as a whole."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled and x.numel()):
        return False
    if not (isinstance(layout, Dense) or (_ONEDNN_TAKES_PACKED and len(set(layout.lengths)) == 1)):
        return False
    if x.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if x.dtype == torch.float16:
        return not torch.is_grad_enabled() and bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return True

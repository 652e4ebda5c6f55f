"""Eager-mode quantization, which finds modules by their exact type and so would miss ours.

It has no hook. All that a module sees is the assignment of its `qconfig`, which is None both
where `nn.LSTM` was asked for and where it was not. So the request is read from the call stack.
"""

import inspect
import warnings
from typing import Any

import torch
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations


def replace_for_quantization(module: torch.nn.RNNBase, qconfig: object) -> bool:
    """Where `quantize_dynamic` would convert torch.nn's module, put one in place of `module`.

    Returns whether it did. Warns where `module` was asked for, and cannot be quantized.
    """
    visit, dynamic = _locals_of("_propagate_qconfig_helper"), _locals_of("quantize_dynamic")
    ours, path = type_before_parametrizations(module), visit.get("prefix")
    # PyTorch converts no root module, subclass or plain RNN, and a GRU only dynamically.
    modes = ("LSTM", "GRU") if dynamic else ("LSTM",)
    if not path or ours.__module__ != "seqwire.torch" or module.mode not in modes:
        return False
    theirs, spec = getattr(torch.nn, module.mode), visit["qconfig_dict"]
    if not (hasattr(module, "qconfig") or path in spec or ours in spec):
        qconfig = spec.get(theirs, qconfig)
    mapping = dynamic.get("mapping", {})
    if qconfig is None or ours in mapping:
        return False

    name = f"seqwire.torch.{module.mode} {path!r}"
    if theirs not in mapping or not _is_quantizable(module):
        message = (
            f"{name} is not quantized. That takes quantize_dynamic, and a float32 module with "
            "biases and no projection or parametrization. Set its qconfig to None to leave it out"
        )
        warnings.warn(message, stacklevel=2)
        return False
    message = f"{name} becomes PyTorch's quantized module, which does not use the server"
    warnings.warn(message, stacklevel=2)
    replacement = theirs.__new__(theirs)
    vars(replacement).update(vars(module), qconfig=qconfig)
    del replacement._placement
    dynamic["model"].set_submodule(path, replacement)
    return True


def _is_quantizable(module: torch.nn.RNNBase) -> bool:
    plain = module.bias and not module.proj_size and not is_parametrized(module)
    return plain and all(weight.dtype == torch.float32 for weight in module.parameters())


def _locals_of(function: str) -> dict[str, Any]:
    """Those of the innermost running call of that function of PyTorch's, if there is one."""
    wanted, frame = ("torch.ao.quantization.quantize", function), inspect.currentframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != wanted:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}

"""One frame of an LSTM or a GRU, after its products. Workspaces are laid out as on CUDA."""

import torch
from torch import Tensor

from seqwire.torch._device.lowerings import decomposed, lowers

_Maybe = Tensor | None
_sigmoid_backward, _tanh_backward = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward

decomposed("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell_backward")


def _wide(x: Tensor, bias: _Maybe = None) -> Tensor:
    x = x.float() if x.itemsize == 2 else x
    return x if bias is None else x + bias


def _check(gates: int, from_x: Tensor, from_h: Tensor, state: Tensor) -> None:
    if state.dim() != 2 or not from_x.shape == from_h.shape == (len(state), gates * state.size(1)):
        shapes = [list(each.shape) for each in (from_x, from_h, state)]
        raise RuntimeError("gates of sizes {} and {} do not fit a state of size {}".format(*shapes))


@lowers("_thnn_fused_lstm_cell")
def _lstm(
    from_x: Tensor, from_h: Tensor, c: Tensor, x_bias: _Maybe, h_bias: _Maybe
) -> tuple[Tensor, ...]:
    _check(4, from_x, from_h, c)
    sums = _wide(from_x, x_bias) + _wide(from_h, h_bias)
    gates = sums.sigmoid()
    i, f, g, o = gates.tensor_split(4, 1)
    torch.tanh(sums.tensor_split(4, 1)[2], out=g)
    new_c = torch.addcmul(f * c, i, g)
    return tuple(each.to(from_x.dtype) for each in (o * new_c.tanh(), new_c, gates))


@lowers("_thnn_fused_lstm_cell_backward_impl")
def _lstm_backward(
    dh: _Maybe, dc: _Maybe, c: Tensor, new_c: Tensor, gates: Tensor, has_bias: bool
) -> tuple[_Maybe, ...]:
    if dh is None and dc is None:
        return None, None, None
    i, f, g, o = _wide(gates).tensor_split(4, 1)
    dh, squashed = torch.zeros_like(o) if dh is None else dh, _wide(new_c).tanh()
    total = _wide(_tanh_backward(dh * o, squashed), dc)
    parts = [
        _sigmoid_backward(total * g, i),
        _sigmoid_backward(total * c, f),
        _tanh_backward(total * i, g),
        _sigmoid_backward(dh * squashed, o),
    ]
    dgates = torch.cat(parts, 1).to(gates.dtype)
    return dgates, (total * f).to(gates.dtype), dgates.sum(0) if has_bias else None


@lowers("_thnn_fused_gru_cell")
def _gru(
    from_x: Tensor, from_h: Tensor, h: Tensor, x_bias: _Maybe, h_bias: _Maybe
) -> tuple[Tensor, Tensor]:
    _check(3, from_x, from_h, h)
    sizes, dtype, h = [2 * h.size(1), h.size(1)], from_x.dtype, _wide(h)
    x_gates, x_new = _wide(from_x, x_bias).split(sizes, 1)
    h_gates, h_new = _wide(from_h, h_bias).split(sizes, 1)
    gates = (x_gates + h_gates).sigmoid()
    reset, update = gates.tensor_split(2, 1)
    new = torch.addcmul(x_new, reset, h_new).tanh()
    return torch.lerp(new, h, update).to(dtype), torch.cat([gates, new, h, h_new], 1).to(dtype)


@lowers("_thnn_fused_gru_cell_backward")
def _gru_backward(dh: Tensor, workspace: Tensor, has_bias: bool) -> tuple[_Maybe, ...]:
    reset, update, new, h, h_new = _wide(workspace).tensor_split(5, 1)
    dnew = _tanh_backward(dh * (1 - update), new)
    dgates = [_sigmoid_backward(dnew * h_new, reset), _sigmoid_backward(dh * (h - new), update)]
    both = [torch.cat([*dgates, last], 1).to(workspace.dtype) for last in (dnew, dnew * reset)]
    biases = [each.sum(0) if has_bias else None for each in both]
    return *both, (dh * update).to(workspace.dtype), *biases

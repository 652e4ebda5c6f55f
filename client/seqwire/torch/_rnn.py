"""torch.nn's recurrent modules. They inherit all but `forward`: arguments, parameters, checks."""

from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from seqwire._session.session import Session
from seqwire._shared.settings.rnn import RnnSettings
from seqwire.torch import _transforms
from seqwire.torch._autocast import output_dtypes
from seqwire.torch._autograd import uncompiled
from seqwire.torch._layouts import Dense, Layout, Packed
from seqwire.torch._mirror import Mirror
from seqwire.torch._placement import Placed
from seqwire.torch._quantization import replace_for_quantization
from seqwire.torch._recurrence import Call, Recurrence, dtype_name

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


class _Served(Placed, torch.nn.RNNBase):
    _placement: Mirror
    _new_placement = Mirror

    def __init__(self, *args: Any, session: Session | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._placement = Mirror(session)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "qconfig" and replace_for_quantization(self, value):
            return  # Its replacement has the qconfig.
        super().__setattr__(name, value)

    @uncompiled
    def forward(self, input: torch.Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        name = self._public_name()
        if _transforms.is_recording():
            _transforms.warn_recorded(name)
            recorded: tuple[Any, Any] = super().forward(input, hx)
            return recorded
        _transforms.check_not_symbolic(name, input)
        _transforms.check_not_transformed(name)
        self._update_flat_weights()
        states = [] if hx is None else [hx[0], hx[1]] if self.mode == "LSTM" else [hx]
        run = self._packed if isinstance(input, PackedSequence) else self._dense
        y, states = run(input, states)
        return y, self._hx(states)

    def _public_name(self) -> str:
        return self.mode.partition("_")[0]

    def _packed(self, input: Any, states: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor]]:
        x, sizes, order, reverse = input
        self._check(x, states, sizes)
        if order is not None:
            states = [state.index_select(1, order) for state in states]
        y, *states = self._call(Packed(sizes), x, states)
        if reverse is not None:
            states = [state.index_select(1, reverse) for state in states]
        return PackedSequence(y, sizes, order, reverse), states

    def _dense(self, x: Any, states: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor]]:
        if x.dim() not in (2, 3):
            raise ValueError(
                f"{type(self).__name__}: Expected input to be 2D or 3D, got {x.dim()}D"
            )
        if any(state.dim() != x.dim() for state in states):
            got = " and ".join(f"{state.dim()}-D" for state in states)
            raise RuntimeError(f"For {x.dim()}-D input, hx should also be {x.dim()}-D, got {got}")
        batch_axis = 0 if self.batch_first else 1
        if x.dim() == 2:
            y, states = self._dense(x.unsqueeze(batch_axis), [s.unsqueeze(1) for s in states])
            return y.squeeze(batch_axis), [state.squeeze(1) for state in states]
        self._check(x, states, None)
        if not x.shape[1 - batch_axis]:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        y, *states = self._call(Dense(self.batch_first), x, states)
        return y, states

    def _check(
        self, x: torch.Tensor, states: list[torch.Tensor], sizes: torch.Tensor | None
    ) -> None:
        self.check_input(x, sizes)
        if states:
            self.check_forward_args(x, self._hx(states), sizes)
        for state in states:
            if state.dtype != x.dtype and not torch.is_autocast_enabled("cpu"):
                raise RuntimeError(f"Expected hx of the input's dtype {x.dtype}, got {state.dtype}")

    def _hx(self, states: list[torch.Tensor]) -> Any:
        return tuple(states) if self.mode == "LSTM" else states[0]

    def _call(
        self, layout: Layout, x: torch.Tensor, states: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        weights: list[Any] = self._flat_weights
        dtype = weights[0].dtype
        returned = dtype, dtype, dtype
        if torch.is_autocast_enabled("cpu") and dtype != torch.float64:
            dtype = torch.get_autocast_dtype("cpu")
            returned = output_dtypes(self, x, states, layout)
        settings = self._settings(dtype)
        h, c, *_ = *(state.to(dtype) for state in states), None, None
        tracked = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *states, *weights))
        # PyTorch's generator seeds the masks, so `manual_seed` and checkpointing repeat them.
        seed = int(torch.randint(2**63 - 1, ())) if settings.dropout else 0
        training = tracked or settings.dropout > 0
        call = Call(self._public_name(), self._placement, settings, layout, training, seed)
        outputs = Recurrence.apply(call, x.to(dtype), h, c, *weights)
        return [out.to(to) for out, to in zip(outputs, returned, strict=True) if out is not None]

    def _settings(self, dtype: torch.dtype) -> RnnSettings:
        # The public `backends.cudnn.rnn.fp32_precision` can be hidden by a module of that name.
        tf32 = torch._C._get_fp32_precision_getter("cuda", "rnn") == "tf32"
        return RnnSettings(
            cell=_CELLS[self.mode],
            input_size=self.input_size,
            hidden_size=self.hidden_size,
            num_layers=self.num_layers,
            bidirectional=bool(self.bidirectional),
            bias="double" if self.bias else "none",
            proj_size=self.proj_size,
            dropout=self.dropout if self.training and self.num_layers > 1 else 0.0,
            dtype=dtype_name(dtype),
            precision="fast" if tf32 or dtype != torch.float32 else "exact",
        )


class LSTM(_Served, torch.nn.LSTM):
    """`torch.nn.LSTM`, computed by the server of `session=`."""


class GRU(_Served, torch.nn.GRU):
    """`torch.nn.GRU`, computed by the server of `session=`."""


class RNN(_Served, torch.nn.RNN):
    """`torch.nn.RNN`, computed by the server of `session=`."""

"""A recurrent module's counterpart on the server."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import torch

from seqwire._rnn.layer import Rnn
from seqwire._session.session import Session
from seqwire._shared.settings.layers import parameter_dtype
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._tensor.host import HostArray
from seqwire._tensor.tensor import Tensor, converted
from seqwire._tensor.uploads import upload
from seqwire.torch._placement import Placement


class Mirror(Placement):
    """A layer with a copy of the module's weights, which is brought up to date before each pass.

    Attributes:
        version: moves whenever the layer's earlier passes can no longer run backward.
    """

    def __init__(self, session: Session | None = None) -> None:
        super().__init__(session)
        self.version = 0
        self._lock = threading.Lock()
        self._layer: Rnn | None = None
        # A write through `.data` or NumPy leaves no mark on a tensor, so only its bytes can tell.
        self._sent: dict[str, bytearray] = {}

    @contextlib.contextmanager
    def held(self) -> Iterator[Session]:
        """Keep other threads out, from the first command of a pass to its last read."""
        with self._lock:
            try:
                gpu = self.session
                if self._layer is not None and self._layer._link is not gpu._link:
                    self._forget()
                yield gpu
            except BaseException:  # Any of the commands may have been skipped.
                self._forget()
                raise

    def update(
        self, gpu: Session, settings: RnnSettings, weights: Sequence[torch.Tensor], training: bool
    ) -> Rnn:
        """Return a layer with those settings and weights, having sent the ones that changed."""
        layer = self._layer
        if layer is None or not _serves(layer._settings, settings, training):
            layer = self._rebuild(gpu, settings)
        for (name, parameter), weight in zip(layer._state.items(), weights, strict=True):
            array = HostArray(name, weight, None)
            if array.shape != parameter.shape:
                raise RuntimeError(f"Expected {name} of size {parameter.shape}, got {array.shape}")
            if name not in self._sent or self._sent[name] != array.bytes.data:
                parameter.copy_from(converted(upload(gpu._link, array), parameter.dtype))
                self._sent[name] = bytearray(array.bytes.data)
                self.version += 1
        return layer

    def gradients(self) -> list[Tensor]:
        assert self._layer is not None
        return list(self._layer._gradients.values())

    def _rebuild(self, gpu: Session, settings: RnnSettings) -> Rnn:
        old, self._layer = self._layer, Rnn(gpu, **vars(settings))
        if old is not None and _storage(old._settings) == _storage(settings):
            self._layer.load_state_dict(old.parameters())  # Within the server.
        else:
            self._sent.clear()
        self.version += 1
        return self._layer

    def _forget(self) -> None:
        self._layer = None
        self.version += 1


def _serves(present: RnnSettings, wanted: RnnSettings, training: bool) -> bool:
    ignored = {} if training else {"dropout": None}
    return vars(present) | ignored == vars(wanted) | ignored


def _storage(settings: RnnSettings) -> object:
    return settings.parameter_shapes(), parameter_dtype(settings)

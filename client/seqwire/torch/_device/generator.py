"""The device's random state: a seed, and the number of draws since. It stays on the client."""

import hashlib
import struct
import threading

import torch

from seqwire.torch._device.state import uncacheable

_STATE = struct.Struct("<QQ")


class Generator:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.manual_seed(torch.initial_seed())

    def manual_seed(self, seed: int) -> None:
        self.seed, self._draws = seed % 2**64, 0

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(_STATE.pack(self.seed, self._draws)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> None:
        if state.dtype != torch.uint8 or state.shape != (_STATE.size,):
            raise RuntimeError("expected a state that torch.seqwire.get_rng_state has returned")
        self.seed, self._draws = _STATE.unpack(bytes(state.tolist()))

    def draw(self) -> int:
        """The key for one random operation, of 48 bits."""
        uncacheable()
        with self._lock:
            self._draws += 1
            state = _STATE.pack(self.seed, self._draws)
        return int.from_bytes(hashlib.blake2b(state, digest_size=6).digest())


GENERATOR = Generator()

"""Random numbers that are the same on every backend.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), whose i-th number is a hash of
key + i * NOISE_STEP. So any thread can compute any element of a dropout mask, and a backward pass
can make the mask again from its key alone. An element is kept if the upper 32 bits of its number
reach `threshold(p)`.
"""

import math
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.primitives import NOISE_STEP
from seqwire._shared.settings import layers
from seqwire._shared.settings.rnn import RnnSettings

_MASK = 2**64 - 1


def scramble(bits: Any) -> Any:
    """Hash an int of 64 bits, or an array of uint64."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    return bits ^ bits >> 31


def numbers(key: int, count: int) -> NDArray[np.uint64]:
    bits: NDArray[np.uint64] = scramble(np.arange(count, dtype=np.uint64) * NOISE_STEP + key)
    return bits


def uniform(bits: NDArray[np.uint64], dtype: np.dtype[Any]) -> NDArray[Any]:
    """On [0, 1), from as many of the upper bits as the type holds."""
    digits = np.finfo(dtype).nmant + 1
    values: NDArray[Any] = np.ldexp((bits >> 64 - digits).astype(dtype), -digits)
    return values


def normal(bits: NDArray[np.uint64]) -> NDArray[np.float64]:
    """By Box and Muller: the upper half gives a radius and the lower half an angle."""
    radius = np.sqrt(-2 * np.log(np.ldexp((bits >> 32) + 0.5, -32)))
    values: NDArray[np.float64] = radius * np.cos(np.ldexp(np.pi, -31) * bits.astype(np.int32))
    return values


def threshold(p: float) -> int:
    return round(p * 2**32)


class RandomSequence:
    """A source of 64-bit keys. `state` is all there is to save."""

    def __init__(self, state: int) -> None:
        self.state = state

    @classmethod
    def unseeded(cls) -> "RandomSequence":
        return cls(secrets.randbits(64))

    def draw(self) -> int:
        self.state = (self.state + NOISE_STEP) & _MASK
        return int(scramble(self.state))


def initial_parameters(
    settings: layers.LayerSettings, key: int
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Draw a layer's parameters on the host, from PyTorch's default distributions."""
    generator = np.random.default_rng(key)
    dtype: Any = layers.parameter_dtype(settings)
    for name, shape in settings.parameter_shapes().items():
        match settings:
            case layers.EmbeddingSettings(padding_idx=padding):
                values = generator.standard_normal(shape, dtype)
                if padding is not None:
                    values[padding] = 0
            case layers.LinearSettings(in_features=fan) | RnnSettings(hidden_size=fan):
                values = (2 * generator.random(shape, dtype) - 1) / math.sqrt(fan)
        yield name, values

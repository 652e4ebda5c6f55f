"""Which of ATen's operations the device has."""

import functools

from torch._ops import OpOverload

from seqwire.torch._device import aten  # noqa: F401
from seqwire.torch._device.lowerings import COMPOSITES, DECOMPOSED, LOWERINGS


@functools.cache
def listed() -> frozenset[OpOverload]:
    """Their in-place and `out=` forms go with them."""
    return frozenset([*LOWERINGS, *DECOMPOSED, *COMPOSITES])

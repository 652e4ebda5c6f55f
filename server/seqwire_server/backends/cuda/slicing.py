"""Long work as several launches, between which other work can have the GPU.

A kernel takes the steps from `begin` to before `end`, and leaves its state in memory for the next
launch. The cuts follow from an estimate of an H100's time, and never from a clock.
"""

from collections.abc import Iterator
from typing import NamedTuple

from seqwire._shared.slices import pause

SLICE_SECONDS = 0.002
MULTIPROCESSORS = 132
LAST = 1 << 60  # The end of the last slice, which so takes whatever a graph's batch has left.

# Of a large product. It has about 50 TFLOPS, or 8 times that on the tensor cores.
PANEL_FLOPS, PANEL_SECONDS, TENSOR_CORE_GAIN = 1 << 38, 0.005, 8


class Slices(NamedTuple):
    """
    Attributes:
        multiple: a slice begins at a multiple of this.
    """

    steps: int
    step_seconds: float
    multiple: int = 1

    @property
    def seconds(self) -> float:
        return self.steps * self.step_seconds

    @property
    def are_several(self) -> bool:
        return self.steps > self.multiple and self.seconds > 2 * SLICE_SECONDS

    def in_turn(self) -> Iterator[tuple[int, int]]:
        """Each one's `begin` and `end`. It pauses after each."""
        begin = 0
        if self.are_several:
            size = max(int(SLICE_SECONDS / self.step_seconds) // self.multiple, 1) * self.multiple
            for end in range(size, self.steps, size):
                yield begin, end
                pause(size * self.step_seconds)
                begin = end
        yield begin, LAST
        pause((self.steps - begin) * self.step_seconds)


def rounds(blocks: float, together: int = 1) -> float:
    """The time of a grid over that of a block, if a multiprocessor runs so many at full speed."""
    return max(1, blocks / (MULTIPROCESSORS * together))


def panel_flops(item_bytes: int, fast: bool) -> int:
    return PANEL_FLOPS * (TENSOR_CORE_GAIN if fast or item_bytes == 2 else 1)

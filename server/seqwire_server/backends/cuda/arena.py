"""Places for allocations within one piece of memory. It needs no GPU."""

ALIGNMENT = 512  # That of CuPy's pool, so that cuBLAS picks the same kernels in both.


class Arena:
    """Each allocation takes the first gap that fits.

    Attributes:
        size_bytes: what all allocations so far need.
    """

    def __init__(self) -> None:
        self.size_bytes = 0
        self._ends: dict[int, int] = {}  # Of the blocks that exist, by their starts.

    def allocate(self, size_bytes: int) -> "Block":
        size_bytes, start = -(-max(size_bytes, 1) // ALIGNMENT) * ALIGNMENT, 0
        for taken, end in sorted(self._ends.copy().items()):
            if start + size_bytes <= taken:
                break
            start = end
        self._ends[start] = start + size_bytes
        self.size_bytes = max(self.size_bytes, start + size_bytes)
        return Block(self._ends, start)


class Block:
    """Its place is free again when it goes."""

    def __init__(self, ends: dict[int, int], start: int) -> None:
        self.start, self.end, self._ends = start, ends[start], ends

    def __del__(self) -> None:
        del self._ends[self.start]

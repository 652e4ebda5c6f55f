"""Windows that slide over a tensor's last one to three axes, for convolution and pooling."""

import functools
import math
from typing import Annotated, Any, NamedTuple, TypeAlias

from seqwire._shared import checks
from seqwire._shared.checks import MAX_SIZE, Shape, invalid
from seqwire._shared.operations.parameters import Array, Parameter
from seqwire._shared.operations.pieces import wide_type, widened
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import Arguments

# One number for each axis, or one for all. A padding may also list those before, then those after.
PerAxis: TypeAlias = Annotated[Any, Parameter("integers")]


def per_axis(name: str, given: Shape | None, rank: int, least: int) -> Shape:
    given = (least,) if given is None else given
    if len(given) not in (1, rank) or not all(least <= each <= MAX_SIZE for each in given):
        raise invalid(name, given, f"one integer or {rank}, from {least} to {MAX_SIZE}")
    return given * (rank // len(given))


class Windows(NamedTuple):
    """Along each axis, tap k of window n is element n * stride + k * dilation - before."""

    taps: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape

    @staticmethod
    def of(name: str, taps: Shape, arguments: Arguments) -> "Windows":
        """Check a call's `stride`, `padding` and `dilation`. `name` is where `taps` are from."""
        return Windows._checked(name, taps, *map(arguments.get, ("stride", "dilation", "padding")))

    @staticmethod
    @functools.lru_cache(1024)
    def _checked(name: str, taps: Shape, stride: Any, dilation: Any, padding: Any) -> "Windows":
        if not 1 <= (rank := len(taps)) <= 3 or not all(0 < each <= MAX_SIZE for each in taps):
            raise invalid(name, taps, "a window of one to three axes, none of them empty")
        sides = (
            (padding[:rank], padding[rank:]) if len(padding or ()) == 2 * rank else [padding] * 2
        )
        steps = per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1)
        return Windows(taps, *steps, *(per_axis("padding", side, rank, 0) for side in sides))

    @property
    def rank(self) -> int:
        return len(self.taps)

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.taps, self.dilation, strict=True))

    def cost(self, counts: Shape) -> int:
        """The most elements for each window in a temporary of `add`, which for part of a row of
        windows may be as large as for all of it."""
        shares = (-(-reach // n) for reach, n in zip(self.reach(counts), counts, strict=True))
        return self.taps[0] * math.prod([*map(max, self.taps, shares)][1:])

    @functools.lru_cache(1024)  # noqa: B019
    def counts(self, name: str, size: Shape, ceil: bool = False) -> Shape:
        """With `ceil`, a last window that sticks out counts, unless it starts in the padding."""
        counts = []
        for length, span, step, before, after in zip(
            size, self.spans, self.stride, self.before, self.after, strict=True
        ):
            count = (before + length + after - span + (step - 1) * ceil) // step + 1
            counts.append(count - (ceil and (count - 1) * step >= before + length))
        if min(*counts, *size) < 1:
            expected = f"no empty axis, and with the padding at least the window's {self.spans}"
            raise invalid(name, f"{size} on the last axes", expected)
        return checks.valid_shape("result.shape", tuple(counts))

    @functools.lru_cache(1024)  # noqa: B019
    def reach(self, counts: Shape) -> Shape:
        """From the start of the first of so many windows to the end of the last."""
        axes = zip(counts, self.stride, self.spans, strict=True)
        return tuple((count - 1) * step + span for count, step, span in axes)

    def padded_shape(self, shape: Shape, counts: Shape) -> Shape:
        sizes = map(sum, zip(self.before, shape[-self.rank :], self.after, strict=True))
        return (*shape[: -self.rank], *map(max, sizes, self.reach(counts)))

    def inside(self, padded: Array, shape: Shape) -> Array:
        axes = zip(self.before, shape[-self.rank :], strict=True)
        return padded[(..., *(slice(before, before + size) for before, size in axes))]

    def padded(self, device: Primitives, x: Array, counts: Shape, value: float = 0) -> Array:
        """Dense and wide. It may be x itself."""
        if (shape := self.padded_shape(x.shape, counts)) == x.shape:
            return widened(device, x)
        result = device.xp.full(shape, value, wide_type(x))
        device.xp.copyto(self.inside(result, x.shape), x, "unsafe")
        return result

    def view(self, device: Primitives, padded: Array, counts: Shape) -> Array:
        """[..., N, *size] as [..., *taps, N, *counts]."""
        cut, own = -self.rank - 1, padded.strides[-self.rank :]
        within, between = (
            [step * each * (size > 1) for step, each, size in zip(own, *pair, strict=True)]
            for pair in ((self.dilation, self.taps), (self.stride, counts))
        )
        shape = (*padded.shape[:cut], *self.taps, padded.shape[cut], *counts)
        strides = (*padded.strides[:cut], *within, padded.strides[cut], *between)
        return device.restride(padded, shape, strides)

    def add(
        self, device: Primitives, padded: Array, values: Array, which: tuple[slice, ...]
    ) -> None:
        """Add those windows' values [..., *taps, N, *counts] to [..., N, *size], in a fixed order.

        It takes one axis at a time, so the steps are the sum of the taps and not their product.
        """
        reach, tap = self.reach(values.shape[-self.rank :]), -self.rank - 2
        for axis in range(-1, -self.rank - 1, -1):
            if axis == -self.rank:
                starts = (each.start * step for each, step in zip(which, self.stride, strict=True))
                sums = padded[(..., *(slice(a, a + n) for a, n in zip(starts, reach, strict=True)))]
            else:
                shape = (*values.shape[:tap], *values.shape[tap + 1 : axis], *reach[axis:])
                sums = device.xp.zeros(shape, values.dtype)
            _add_along(device, sums, values, {tap: self.dilation[axis], axis: self.stride[axis]})
            values = sums


def _add_along(device: Primitives, sums: Array, values: Array, steps: dict[int, int]) -> None:
    """`steps` are for two axes of the values, which both move along the second one of `sums`."""
    tap, axis = steps
    strides = [*sums.strides[: tap + 1], 0, *sums.strides[tap + 1 :]]
    for each, step in steps.items():
        strides[each] = sums.strides[axis] * step * (values.shape[each] > 1)
    spread = device.restride(sums, values.shape, tuple(strides))
    short, long = sorted(steps, key=lambda each: values.shape[each])
    apart = steps[long] // math.gcd(*steps.values())  # So many neighbours never meet.
    for start in range(0, values.shape[short], apart):
        part = (..., slice(start, start + apart), *[slice(None)] * (-short - 1))
        target = spread[part]
        target += values[part]

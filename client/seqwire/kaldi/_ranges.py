"""Which part of an object to read: a script's range of an array, or a segment of a recording."""

import re
from typing import NamedTuple

from seqwire._shared.checks import Shape, invalid
from seqwire.kaldi._names import shown

_SPAN = re.compile(r"([0-9]{1,18}):([0-9]{1,18})|:")
_OVERSHOOT_ROWS = 3  # Kaldi forgives this much past the end, since segments' times are rounded.
_OVERSHOOT_SECONDS = 0.5


class Segment(NamedTuple):
    """A line of `segments`: where an utterance lies in a recording.

    Attributes:
        recording: a key of `wav.scp`.
        start: in seconds.
        end: in seconds, or None for the end of the recording, which the file gives as -1.
        channel: counted from 0, or None if the line has none.
    """

    recording: str
    start: float
    end: float | None
    channel: int | None = None


Part = str | Segment | slice  # A range's text, a segment, or one of these two:
WHOLE = slice(None)
NOTHING = slice(0)  # To move past an object.


def of_array(part: Part, shape: Shape) -> tuple[range, slice]:
    """The rows and the columns. In a range, `first:last` includes both ends."""
    if isinstance(part, Segment):
        raise invalid("the recording", f"an array of shape {shape}", "a WAV file")
    if isinstance(part, slice):
        return range(shape[0])[part], WHOLE
    spans = [_SPAN.fullmatch(span.strip()) for span in part.split(",")]
    slices = []
    for span, size, slack in zip(spans, shape, (_OVERSHOOT_ROWS, 0), strict=False):
        if span:
            first, last = int(span[1] or 0), int(span[2] or size - 1)
            if first < size and first <= last < size + slack:
                slices.append(slice(first, last + 1))
    if len(slices) < len(spans):
        raise invalid("the range", shown(f"[{part}]"), f"first:last or ':' within shape {shape}")
    return range(shape[0])[slices[0]], slices[1] if slices[1:] else WHOLE


def of_wave(part: Part, count: int, channels: int, rate: int) -> tuple[range, slice]:
    """The samples and the channels. Times are rounded to the nearest sample."""
    if isinstance(part, str):
        raise invalid("the range", shown(f"[{part}]"), "none on audio, which `segments` cuts")
    if isinstance(part, slice):
        return range(count)[part], WHOLE
    seconds = count / rate
    end = seconds if part.end is None else part.end
    if part.start > seconds or end > seconds + _OVERSHOOT_SECONDS:
        raise invalid("the segment", repr(part), f"times within the recording's {seconds:g} s")
    if part.channel is not None and part.channel >= channels:
        raise invalid("the segment", repr(part), f"a channel from 0 to {channels - 1}")
    samples = range(count)[int(part.start * rate + 0.5) : int(end * rate + 0.5)]
    return samples, WHOLE if part.channel is None else slice(part.channel, part.channel + 1)

"""Checking a live stream's chunks, and encoding its words."""

from typing import Any

import numpy as np

from seqwire._shared.checks import invalid
from seqwire._shared.text_messages import encode_segment
from seqwire_server.backends.text.live import LiveSearch
from seqwire_server.sessions.streams import Stream


def check_width(stream: Stream, width: int) -> None:
    if width != stream.model.width:
        raise invalid("width", width, f"{stream.model.width}, the model's features in a frame")


def is_finite(features: bytes | memoryview) -> bool:
    return bool(np.isfinite(np.frombuffer(features, "<f4")).all())


def check_finite(stream: Stream, chunk: bytes | memoryview, start: int) -> None:
    """`start` is the number of the chunk's first frame."""
    if not is_finite(chunk):
        flat = np.frombuffer(chunk, "<f4")
        frame, feature = divmod(wrong := np.isfinite(flat).argmin(), stream.model.width)
        raise invalid(f"features[{start + frame}][{feature}]", flat[wrong], "a finite number")


def encode_words(search: LiveSearch, message: Any, final: bool) -> None:
    """Fill in its `settled` and `tentative`."""
    encode_segment(search.take_settled(), message.settled)
    encode_segment(search.final() if final else search.tentative(), message.tentative)

"""From whole recordings to segments.

A `Recording` cuts one caller's samples into windows. The model's `Transcriber` batches all callers'
windows by length, and runs them through a `Scorer`. The recording then joins its windows' frames
at seams, and hands them to a reader, which decodes or aligns.
"""

from seqwire_server.sessions.transcription.recording import Recording
from seqwire_server.sessions.transcription.searches import OnDevice
from seqwire_server.sessions.transcription.transcriber import Transcriber

__all__ = ["OnDevice", "Recording", "Transcriber"]

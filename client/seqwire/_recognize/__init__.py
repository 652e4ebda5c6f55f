"""Live streams to a served model. Pickles of a transcript name this module."""

from seqwire._recognize.transcript import Transcript

__all__ = ["Transcript"]

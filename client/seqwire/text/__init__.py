"""From a CTC model's scores to words with times."""

from seqwire._shared.text.segments import Segment, Word

__all__ = ["Segment", "Word"]

"""From a CTC model's scores to words with times."""

from seqwire._shared.text.segments import Segment, Word
from seqwire.text._alphabet import Alphabet

__all__ = ["Alphabet", "Segment", "Word"]

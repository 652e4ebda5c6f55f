"""From a CTC model's scores to words with times."""

from seqwire._shared.alphabets.alphabet import Alphabet
from seqwire._shared.text.segments import Segment, Word
from seqwire.text._aligner import Aligner
from seqwire.text._decoder import Decoder
from seqwire.text._language_model import LanguageModel
from seqwire.text._write import write

__all__ = ["Aligner", "Alphabet", "Decoder", "LanguageModel", "Segment", "Word", "write"]

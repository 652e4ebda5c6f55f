"""Aligning lines of ordinary text with CTC scores, in time and memory linear in both.

greedy.py      the model's own text, as the letters that spelling.py defines
transcript.py  the lines as letters, with wildcards for what the alphabet lacks
anchors.py     where the two agree, from a chain of shared k-grams
repeats.py     the anchors in text that repeats back to back
candidates.py  the parts of a long text that may match a short one
edits.py       the best edit between anchors, which may skip text or speech
script.py      the letters that were spoken
labels.py      the tokens that spell them
windows.py     their frames, by the backend's forced alignment
context.py     how sure their place is, beside speech that the transcript lacks
results.py     words and lines, with confidences

Only greedy.py, labels.py and windows.py touch the device.
"""

from collections.abc import Callable, Sequence

from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.segments import Segment
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.text.alignment.context import find_context
from seqwire_server.backends.text.alignment.edits import best_edit, letter_nats
from seqwire_server.backends.text.alignment.greedy import Greedy
from seqwire_server.backends.text.alignment.labels import choose_labels
from seqwire_server.backends.text.alignment.results import measure, segments
from seqwire_server.backends.text.alignment.script import spoken_script
from seqwire_server.backends.text.alignment.spelling import Spellings
from seqwire_server.backends.text.alignment.transcript import Transcript
from seqwire_server.backends.text.alignment.windows import align_labels

# Bounds on what is kept for each frame, class, and character or line of the text.
_FRAME_BYTES, _CLASS_BYTES, _CHARACTER_BYTES = 128, 512, 256


def align(
    backend: Backend,
    alphabet: AlphabetSettings,
    x: Array,
    lines: Sequence[str],
    frame_seconds: float,
    require: Callable[[int], None],
) -> list[Segment]:
    """Return a segment for each line.

    Args:
        x: dense float32 [frames, classes] on the device: log-probabilities, which may be -inf.
        require: raises unless there is room for that many bytes, on the host or the device.
    """
    held = 0

    def borrow(size_bytes: int) -> None:
        require(held + size_bytes)

    def keep(size_bytes: int) -> None:
        nonlocal held
        borrow(size_bytes)
        held += size_bytes

    characters = sum(map(len, lines)) + 2 * len(lines)
    keep(_FRAME_BYTES * len(x) + _CLASS_BYTES * x.shape[1] + _CHARACTER_BYTES * characters)
    spellings = Spellings(alphabet)
    greedy = Greedy(backend, spellings, x, keep)
    transcript = Transcript(lines, spellings, greedy.text, keep)
    measured = None
    if greedy.text and len(transcript.rows) > 1:
        nats = letter_nats(greedy.letters)
        edit = best_edit(transcript, greedy, nats, frame_seconds, borrow)
        script = spoken_script(transcript, greedy, edit, nats)
        if len(script.letters):
            labels = choose_labels(backend, spellings, x, greedy, script, borrow)
            if len(labels.classes):
                spans = align_labels(backend, spellings, x, greedy, script, labels, borrow)
                context = find_context(transcript, greedy, script, nats, frame_seconds)
                measured = measure(transcript, script, context, labels, spans)
    return segments(lines, transcript, measured, frame_seconds)

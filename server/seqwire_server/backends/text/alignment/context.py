"""How sure a place is, beside speech that the transcript lacks.

Such speech divides the script into runs. Within a run, a line's neighbours fix its place. At the
end of one, a few letters can match some of that speech by chance.
"""

from typing import NamedTuple

import numpy as np

from seqwire_server.backends.text.alignment.edits import ENGLISH_NATS, PASSED_OVER
from seqwire_server.backends.text.alignment.greedy import Greedy
from seqwire_server.backends.text.alignment.script import SHORT_LINE, Script
from seqwire_server.backends.text.alignment.transcript import Transcript
from seqwire_server.backends.text.arrays import Flags, Floats, Integers, totals

MAX_EXTRA = 16  # Speech that is passed over counts as so many wrong letters at most.
_FAINT = 0.5  # A letter with a lower margin may be noise, and so does not count as speech.
_PAUSE_SECONDS = 0.25  # Ends an utterance: more than lies between words in fluent speech.
_LETTER_SECONDS = 0.08  # What a faint letter takes from a pause, in case it is speech after all.


class Context(NamedTuple):
    """A run's spill is the number of letters that are passed over between it and the next pause.

    Attributes:
        doubtful: for each line, whether it and the lines between it and such speech agree with the
            greedy text no more than a short line does.
        spills: for each line, the spill on the sides where it is doubtful.
        whole: for each line, whether it begins and ends where words of the greedy text do.
        weights: for each letter of the script, a factor in (0, 1] of its confidence.
    """

    doubtful: Flags
    spills: Integers
    whole: Flags
    weights: Floats


def find_context(
    transcript: Transcript, greedy: Greedy, script: Script, nats: float, frame_seconds: float
) -> Context:
    scale = max(nats / ENGLISH_NATS, 1)
    runs, is_open, run_spills = _runs(greedy, script, frame_seconds)

    # A line's last letter looks back through its run, and its first looks ahead.
    letter_lines = transcript.word_lines[script.words]
    each = np.arange(len(transcript.words))
    firsts = letter_lines.searchsorted(each).clip(0, len(letter_lines) - 1)
    ends = letter_lines.searchsorted(each, "right").clip(1)
    back, ahead = runs[1, :-1].searchsorted([ends - 1, firsts], "right")

    def agreement(starts: Integers, stops: Integers) -> Integers:
        return 2 * totals(script.agrees, starts, stops) - (stops - starts)

    wild = totals(script.wild, firsts, ends)
    outward = np.stack([agreement(runs[0, back], ends), agreement(firsts, runs[1, ahead])])
    is_weak = (np.maximum(outward, agreement(firsts, ends)) - wild) * scale <= SHORT_LINE
    doubtful = is_weak & [is_open[0, back], is_open[1, ahead]]
    spills = (doubtful * [run_spills[0, back], run_spills[1, ahead]]).sum(axis=0)
    whole = greedy.spaced[script.starts[firsts]] & greedy.spaced[script.stops[ends - 1]]

    # A spill counts as wrong letters of its run, and of each line that it makes doubtful.
    sizes, line_sizes = runs[1] - runs[0], (ends - firsts).clip(1)
    of_runs = (sizes / (sizes + run_spills.sum(axis=0))).repeat(sizes)
    weights = np.minimum(of_runs, (line_sizes / (line_sizes + spills))[letter_lines])
    return Context(doubtful.any(axis=0), spills, whole, weights)


def _runs(greedy: Greedy, script: Script, frame_seconds: float) -> tuple[Integers, Flags, Integers]:
    """Arrays of [2, runs], for both ends: the position in the script, whether speech is passed over
    there, and the spill."""
    clear = np.flatnonzero(greedy.margins >= _FAINT)
    starts, stops = clear.searchsorted([script.starts, script.stops])
    gaps = np.append(starts, len(clear)) - np.append(0, stops)
    edges = np.union1d(np.flatnonzero(gaps >= PASSED_OVER), [0, len(starts)])
    runs = np.stack([edges[:-1], edges[1:]])

    silences = greedy.resumed[clear[1:]] - greedy.ended[clear[:-1] + 1]
    silences = silences * frame_seconds - _LETTER_SECONDS * (np.diff(clear) - 1)
    pauses = np.flatnonzero(np.r_[True, silences >= _PAUSE_SECONDS, True])
    starts, stops = starts[runs[0]], stops[runs[1] - 1]
    before = starts - pauses[pauses.searchsorted(starts, "right") - 1]
    after = pauses[pauses.searchsorted(stops)] - stops
    is_open = gaps[runs] >= PASSED_OVER
    return runs, is_open, np.minimum([before, after], gaps[runs].clip(0, MAX_EXTRA)) * is_open

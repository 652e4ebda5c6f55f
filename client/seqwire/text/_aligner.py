"""Placing a transcript in a recording."""

from __future__ import annotations

from collections.abc import Iterable

from seqwire._layers.part import Resource
from seqwire._link.waiting import Steps, waits
from seqwire._mode import Mode
from seqwire._session.session import Session, link_of
from seqwire._shared.alphabets.alphabet import Alphabet
from seqwire._shared.checks import reported_as
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import encode_scores
from seqwire._tensor.tensor import TensorLike
from seqwire._tensor.texts import as_texts
from seqwire.text._scores import as_recording, read_segments, score_settings
from seqwire.v1.compute_pb2 import Command
from seqwire.v1.text_pb2 import CreateAligner


class Aligner(Resource[Mode]):
    """Finds where the lines of a transcript are spoken.

    Args:
        frame_seconds: the time from one frame of scores to the next.
        input: what the scores are: "logits", "log_probs" or "probs".
    """

    @reported_as("create_aligner")
    def __init__(
        self,
        gpu: Session[Mode],
        alphabet: Alphabet,
        frame_seconds: float = 0.02,
        input: str = "logits",
    ) -> None:
        super().__init__(link := link_of(gpu))
        link.require_revision(3, "seqwire.text")
        self._settings = score_settings(alphabet, input, frame_seconds)
        create = CreateAligner(result=self._id, scores=encode_scores(self._settings))
        link.send(Command(create_aligner=create))

    @waits("text_align")
    def align(self, scores: TensorLike, lines: Iterable[str]) -> Steps[list[Segment]]:
        """Return a segment for each line, with its own spelling. Waits for the result.

        Args:
            scores: [frames, classes], of one recording.
            lines: ordinary text, in the order of speaking. Speech that they lack is passed over,
                and a line that was not spoken has `found=False`.
        """
        lines = as_texts("lines", lines)
        [held] = self._call("text_align", as_recording(self._link, self._settings, scores), lines)
        return (yield from read_segments(self._link, held))

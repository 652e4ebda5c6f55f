"""The two kinds of model that turn a padded batch into scores. Use them on the device's thread."""

import bisect
import logging
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import TypeAlias, TypeVar

import numpy as np

from seqwire._shared.checks import invalid
from seqwire._shared.settings.text import ScoreSettings
from seqwire_server.backends import Array
from seqwire_server.backends.features import Integers, LogMel, Waveform, WaveformSettings
from seqwire_server.backends.stack import Stack
from seqwire_server.objects.scope import Scope
from seqwire_server.onnx import Model, SequenceRunner
from seqwire_server.sessions.folders import Speech
from seqwire_server.sessions.models import Checkpoint

log = logging.getLogger(__name__)

# Each shape of batch has a plan, so windows are padded to one of few lengths.
BUCKET_SECONDS = (1, 2, 3, 4, 6, 8, 10, 12, 15, 20, 25, 30)
WINDOW_SECONDS, OVERLAP_SECONDS = BUCKET_SECONDS[-1], 6

INT16_STEP = np.float32(2**-15)
MAX_UTTERANCE_FRAMES = 65_536  # For a checkpoint.

_T = TypeVar("_T")
Steps: TypeAlias = Generator[None, None, _T]  # It yields where other work may have a turn.


class Scorer(ABC):
    """Lengths count samples, or a checkpoint's frames of features.

    Attributes:
        sample_rate, width: one is 0. The second is the number of features in a frame.
        per_second: the length that counts as a second when batches are formed.
        shortest: less gives no frame.
        window: the longest that a row may be.
        stride: from one window to the next, in whole frames. 0 if a recording must fit in one.
        frame_length: from one frame of scores to the next.
        can_pad: whether a row may be padded, and share its batch.
    """

    scores: ScoreSettings
    sample_rate = width = stride = 0
    per_second: int
    shortest = frame_length = 1
    window: int
    can_pad = True

    def padded(self, length: int) -> int:
        if not self.can_pad:
            return length
        at = bisect.bisect_left(BUCKET_SECONDS, length / self.per_second)
        if at == len(BUCKET_SECONDS):
            return 1 << (length - 1).bit_length()
        return BUCKET_SECONDS[at] * self.per_second

    @abstractmethod
    def frames(self, lengths: Integers) -> Integers: ...

    @abstractmethod
    def run(self, x: Array, lengths: Integers) -> Steps[Array]:
        """From a zero-padded batch to new float32 logits, [batch, frames, classes]."""


class GraphScorer(Scorer):
    def __init__(self, scope: Scope, name: str, model: Model, speech: Speech) -> None:
        device, audio = scope.backend.primitives, speech.audio
        self._features = (
            Waveform(device, audio)
            if isinstance(audio, WaveformSettings)
            else LogMel(device, audio)
        )
        self._runner = SequenceRunner(scope, model, speech.input, speech.output, mask=speech.mask)
        for _ in self._runner.prepare():
            pass
        if obstacle := self._runner.obstacle:
            self.can_pad = False
            about = {"model": name, "reason": obstacle}
            log.warning("the model cannot be masked, so each window runs alone", extra=about)

        rate = self.sample_rate = self.per_second = audio.sampling_rate
        self.window = WINDOW_SECONDS * rate
        windows = 1000 if self.can_pad else 1  # Or each length is a trace of the graph.
        short, long = self.frames(self.window * np.array([1, 1 + windows])).tolist()
        if short < WINDOW_SECONDS or long == short:
            got = f"{short} frames for {WINDOW_SECONDS} s of audio"
            raise invalid(f"the output of {name}", got, "a CTC model's scores for each frame")
        self.frame_length = round(windows * self.window / (long - short))
        self.stride = (WINDOW_SECONDS - OVERLAP_SECONDS) * rate
        self.stride -= self.stride % self.frame_length
        fewest = self._features.fewest_steps * self._features.hop
        self.shortest = bisect.bisect(
            range(self.window), 0, fewest, key=lambda n: self.frames(np.array([n])).item()
        )
        self.scores = ScoreSettings(speech.alphabet, "logits", self.frame_length / rate)

    def frames(self, lengths: Integers) -> Integers:
        return self._runner.output_lengths(lengths // self._features.hop)

    def run(self, x: Array, lengths: Integers) -> Steps[Array]:
        if x.dtype == np.int16:
            x = x.astype(np.float32)
            x *= INT16_STEP
        features = self._features.compute(x, lengths)
        return (yield from self._runner.run(features, lengths // self._features.hop))


class CheckpointScorer(Scorer):
    per_second, window = 100, MAX_UTTERANCE_FRAMES

    def __init__(self, scope: Scope, checkpoint: Checkpoint) -> None:
        self._memory, layers = scope.memory, checkpoint.layers
        self._charge = scope.memory.hold(sum(layer.size_bytes for layer in layers))
        self._stack = Stack(scope.backend, layers)
        self.scores, self.width = checkpoint.scores, layers[0].inputs

    def frames(self, lengths: Integers) -> Integers:
        return lengths

    def run(self, x: Array, lengths: Integers) -> Steps[Array]:
        self._memory.require(self._stack.scratch_bytes(x.shape[0] * x.shape[1]))
        yield
        return self._stack.forward(x, lengths)

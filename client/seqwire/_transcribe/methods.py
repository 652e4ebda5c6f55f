"""The methods of `seqwire.Model` that take recordings."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from seqwire._info import ModelInfo, decode_model
from seqwire._link import Link
from seqwire._link.waiting import Steps, in_background, waits
from seqwire._mode import HasMode, Mode
from seqwire._recognize.stream import Searcher
from seqwire._shared.checks import invalid
from seqwire._shared.text.lookup import Lookup
from seqwire._shared.text.segments import Segment
from seqwire._shared.wire import MAX_MESSAGE_BYTES
from seqwire._tensor.texts import as_hotwords, as_texts, warn_of_unspellable
from seqwire._transcribe.audio import Audio, open_audio, open_features
from seqwire._transcribe.call import Call, Progress
from seqwire._transcribe.streams import IdleStreams
from seqwire.v1.transcribe_pb2 import TranscribeSettings

MAX_LINE_CHARACTERS = MAX_MESSAGE_BYTES // 32  # So that a line's words fit in one response.


class Transcribing(HasMode[Mode]):
    _link: Link
    name: str | None

    @functools.cached_property
    def info(self) -> ModelInfo:
        """Its alphabet, sample rate and seconds a frame, if it is a served model of speech."""
        self._link.require_revision(4, "transcribing")
        found = [each for each in self._link.server.models if each.name == self.name]
        if not found:
            expected = "a served checkpoint, or a served folder with an alphabet and audio settings"
            raise invalid("the model", "only a graph", expected, "FAILED_PRECONDITION")
        return decode_model(found[0])

    @functools.cached_property
    def _idle(self) -> IdleStreams:
        return IdleStreams()

    @waits("transcribe")
    def transcribe(
        self,
        audio: Audio,
        hotwords: Iterable[str] | None = None,
        *,
        sample_rate: int | None = None,
        decoder: Searcher | None = None,
        progress: Progress | None = None,
    ) -> Steps[list[Segment]]:
        """Return a recording's words, in segments that end at pauses. Silence has none.

        Calls from several threads or tasks run at once, and share batches.

        Args:
            audio: a path or an open file, of any length and any format that FFmpeg reads. Or
                samples with their `sample_rate`. For a checkpoint, [frames, features].
            hotwords: words and phrases to favour.
            decoder: a `text.Decoder` of this session, in place of the model's own.
            progress: is called now and then with the seconds done, and all seconds or None.
        """
        settings = self._settings_for_recording()
        if decoder is not None:
            if not hasattr(decoder, "_for_stream"):
                raise invalid("decoder", repr(decoder), "a text.Decoder")
            search = decoder._for_stream(self._link, hotwords, 1)
            settings.decoder_key, settings.hotwords[:] = search.decoder_key, search.hotwords
            yield from self._link.drain()  # The call has a connection of its own.
        elif phrases := as_hotwords(hotwords, 1, 1):
            if alphabet := self.info.alphabet:
                warn_of_unspellable(Lookup(alphabet._settings), phrases, stacklevel=5)
            settings.hotwords[:] = phrases
        return (
            yield from self._send(
                Call(self._link, self._idle, settings, ()), audio, sample_rate, progress
            )
        )

    @waits("align")
    def align(
        self,
        audio: Audio,
        lines: Iterable[str],
        *,
        sample_rate: int | None = None,
        progress: Progress | None = None,
    ) -> Steps[list[Segment]]:
        """Return a segment for each line of a recording's transcript, as `text.Aligner` does.

        The other arguments are those of `transcribe`.
        """
        settings, lines = self._settings_for_recording(), as_texts("lines", lines)
        settings.align = True
        for n, line in enumerate(lines):
            if len(line) > MAX_LINE_CHARACTERS:
                got = f"{len(line):,} characters long"
                raise invalid(f"lines[{n}]", got, f"at most {MAX_LINE_CHARACTERS:,}")
        return (
            yield from self._send(
                Call(self._link, self._idle, settings, lines), audio, sample_rate, progress
            )
        )

    def _settings_for_recording(self) -> TranscribeSettings:
        rate = self.info.sample_rate
        width = 0 if rate else self.info.input_size
        return TranscribeSettings(model=self.name, sample_rate=rate, width=width, keep_open=True)

    def _send(
        self, call: Call, audio: Audio, sample_rate: int | None, progress: Progress | None
    ) -> Steps[list[Segment]]:
        info = self.info

        def run() -> list[Segment]:
            if info.sample_rate:
                return call.run(open_audio(audio, sample_rate, info.sample_rate), progress)
            source = open_features(audio, sample_rate, info.input_size, info.frame_seconds)
            return call.run(source, progress)

        if not self._link.for_asyncio:
            return run()
        try:
            segments: list[Segment] = yield in_background(run)
        finally:
            call.cancel()
        return segments

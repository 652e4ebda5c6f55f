"""Settings and segments as the protocol has them."""

from seqwire._shared.settings.text import ScoreSettings
from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.segments import Segment, Word
from seqwire._shared.wire import Names
from seqwire.v1 import ctc_pb2
from seqwire.v1 import text_pb2 as pb

_INPUTS = Names(ctc_pb2.CtcInput.DESCRIPTOR, "logits")


def encode_alphabet(alphabet: AlphabetSettings) -> pb.Alphabet:
    return pb.Alphabet(**vars(alphabet))


def decode_alphabet(message: pb.Alphabet) -> AlphabetSettings:
    return AlphabetSettings(tuple(message.tokens), tuple(message.pieces), message.blank)


def encode_scores(settings: ScoreSettings) -> pb.ScoreSettings:
    return pb.ScoreSettings(
        alphabet=encode_alphabet(settings.alphabet),
        input=_INPUTS.number(settings.input),
        frame_seconds=settings.frame_seconds,
    )


def decode_scores(message: pb.ScoreSettings) -> ScoreSettings:
    return ScoreSettings(
        decode_alphabet(message.alphabet),
        _INPUTS.name(message.input, "input"),
        message.frame_seconds if message.HasField("frame_seconds") else ScoreSettings.frame_seconds,
    )


def encode_word(word: Word | Segment, message: pb.Word | pb.Segment) -> None:
    message.text, message.confidence = word.text, word.confidence
    if word.start is not None and word.end is not None:
        message.start_seconds, message.end_seconds, message.found = word.start, word.end, True


def encode_segment(segment: Segment, message: pb.Segment) -> None:
    encode_word(segment, message)
    if segment.score is not None:
        message.score = segment.score
    add = message.words.add
    for word in segment.words:
        encode_word(word, add())
    for alternative in segment.alternatives:
        encode_segment(alternative, message.alternatives.add())


def decode_segment(message: pb.Segment) -> Segment:
    found = message.found
    return Segment(
        message.text,
        message.start_seconds if found else None,
        message.end_seconds if found else None,
        message.confidence,
        found,
        [
            Word(each.text, each.start_seconds, each.end_seconds, each.confidence)
            if each.found
            else Word(each.text, None, None, each.confidence, False)
            for each in message.words[:]
        ],
        list(map(decode_segment, message.alternatives[:])),
        message.score if message.HasField("score") else None,
    )

"""Making language models, decoders and aligners, and reading what they find."""

from collections.abc import Iterator

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.operations.text import check_lengths
from seqwire._shared.settings.text import DecoderSettings, SearchSettings
from seqwire._shared.text import ngrams
from seqwire._shared.text_messages import decode_scores
from seqwire._shared.wire import BATCH_BYTES, decode_settings
from seqwire.v1 import text_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.commands.handler import Answer, handler
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.text import Aligner, Decoder, LanguageModel, Segments
from seqwire_server.objects.texts import read_texts


@handler
def create_language_model(scope: Scope, command: pb.CreateLanguageModel) -> None:
    scope.check_result(command.result)
    tensors = [scope.operand(name, getattr(command, name)) for name in ngrams.ARRAYS]
    for tensor, (name, dtype) in zip(tensors, ngrams.ARRAYS.items(), strict=True):
        checks.has_dtype(name, tensor, dtype)
        checks.fit(name, tensor.shape, "N", {})
    size_bytes = sum(checks.nbytes(each.shape, each.dtype) for each in tensors)
    scope.memory.require_on_host(2 * size_bytes)
    words = read_texts(scope, "words", command.words)
    arrays = (np.require(tensor.host(), None, ["C", "ALIGNED"]) for tensor in tensors)
    ngrams.check(model := ngrams.Ngrams(words, command.order, *arrays))
    scope.handles.bind(command.result, LanguageModel(scope, model))


@handler
def create_decoder(scope: Scope, command: pb.CreateDecoder) -> None:
    scope.check_result(command.result)
    scores, search = decode_scores(command.scores), decode_settings(command.search, SearchSettings)
    lm = scope.handles.get("lm", command.lm, LanguageModel) if command.lm else None
    if lm is not None:
        search.choose_unit(scores.alphabet, lm.model.ngrams.words)
    lexicon = read_texts(scope, "lexicon", command.lexicon) if command.HasField("lexicon") else None
    check_lengths("lexicon", lexicon or [])
    if (key := command.key) and (not 16 <= len(key) <= 64 or key in Decoder.shared):
        raise invalid("key", "too short, too long or in use", "16 to 64 random bytes")
    decoder = Decoder(scope, DecoderSettings(scores, search), lm, lexicon)
    if key:
        Decoder.shared[key] = decoder
    scope.handles.bind(command.result, decoder)


@handler
def create_aligner(scope: Scope, command: pb.CreateAligner) -> None:
    scope.check_result(command.result)
    scope.handles.bind(command.result, Aligner(scope, decode_scores(command.scores)))


@handler
def read_segments(scope: Scope, command: pb.ReadSegments) -> Iterator[Answer]:
    data = scope.handles.get("handle", command.handle, Segments).data
    for start in range(0, max(len(data), 1), BATCH_BYTES):
        piece = data[start : start + BATCH_BYTES]
        chunk = pb.SegmentsChunk(data=piece, last=start + len(piece) == len(data))
        yield Answer(Reply(segments_chunk=chunk), size_bytes=len(piece) + 128)

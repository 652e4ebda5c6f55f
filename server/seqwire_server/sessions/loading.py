"""Putting the models that a server was given on its device."""

from pathlib import Path

from seqwire._shared.text_messages import encode_alphabet
from seqwire.v1.recognize_pb2 import ModelInfo
from seqwire_server.onnx import Model
from seqwire_server.sessions.executor import Executor
from seqwire_server.sessions.folders import Folder, read_folder
from seqwire_server.sessions.models import Checkpoint, read_checkpoint
from seqwire_server.sessions.transcription import Transcriber
from seqwire_server.sessions.transcription.scorers import CheckpointScorer, GraphScorer, Scorer


def read_model(path: Path) -> Folder | Checkpoint:
    """On the host, so that a mistake is found before the device is opened."""
    return read_folder(path) if path.is_dir() else read_checkpoint(path)


def load_model(
    executor: Executor, name: str, source: Folder | Checkpoint, dtype: str, max_batch: int
) -> None:
    """
    Args:
        dtype: in which a folder's graph computes.
    """
    scorer: Scorer
    if isinstance(source, Checkpoint):
        if network := source.for_live_streams():
            executor.serve(name, network, max_batch)
        scope = executor.open_scope(name)
        scorer, ngrams, has_tokens = CheckpointScorer(scope, source), None, source.has_tokens
    else:
        scope = executor.open_scope(name)
        model = executor.graphs[name] = Model(scope.backend, scope.memory, source.graph, dtype)
        if (speech := source.speech) is None:
            return
        scorer, ngrams, has_tokens = GraphScorer(scope, name, model, speech), speech.ngrams, True
    alphabet = scorer.scores.alphabet
    info = ModelInfo(
        name=name,
        input_size=scorer.width,
        classes=len(alphabet.tokens),
        blank=alphabet.blank,
        alphabet=encode_alphabet(alphabet) if has_tokens else None,
        sample_rate=scorer.sample_rate,
        frame_seconds=scorer.scores.frame_seconds,
        whole_recordings_only=name not in executor.models,
    )
    transcriber = Transcriber(
        info, scope, scorer, ngrams, executor.turns.for_model(scope.memory), max_batch
    )
    transcriber.warm_up()
    executor.transcribers[name] = transcriber

"""Reading a model to serve from a folder, which docs/transcription.md describes."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from seqwire._shared import checks
from seqwire._shared.alphabets.alphabet import Alphabet
from seqwire._shared.alphabets.hugging_face import read_object
from seqwire._shared.alphabets.listing import find_only
from seqwire._shared.checks import invalid, unsupported
from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.ngram_files import read_ngrams
from seqwire._shared.text.ngrams import Ngrams
from seqwire.errors import SeqwireError, UnavailableError
from seqwire_server.backends.features import LogMelSettings, WaveformSettings
from seqwire_server.onnx import Graph, read_graph

GRAPH, AUDIO = "model.onnx", "preprocessor_config.json"
LANGUAGE_MODELS = ("*.lm", "*.arpa", "*.arpa.gz")
MASK = "attention_mask"

_EXTRACTORS = {
    "Wav2Vec2FeatureExtractor": WaveformSettings,
    "ParakeetFeatureExtractor": LogMelSettings,
}


class Speech(NamedTuple):
    """What transcribing needs beside the graph. The first three are names in the graph."""

    input: str
    mask: str | None
    output: str
    audio: WaveformSettings | LogMelSettings
    alphabet: AlphabetSettings
    ngrams: Ngrams | None


class Folder(NamedTuple):
    graph: Graph
    speech: Speech | None  # Without audio settings, it is only a graph to run.


def read_folder(path: Path) -> Folder:
    try:
        if not (path / GRAPH).is_file():
            raise invalid(str(path), f"a folder without {GRAPH}", "one that `seqwire export` wrote")
        graph = read_graph(path / GRAPH)
        return Folder(graph, _speech(path, graph) if (path / AUDIO).exists() else None)
    except OSError as error:
        raise invalid(str(path), f"unreadable ({error})", "a model folder") from error
    except ImportError as error:
        raise UnavailableError(str(error)) from error
    except SeqwireError as error:
        error.operation = "" if str(path) in error.message else str(path)
        raise


def _speech(path: Path, graph: Graph) -> Speech:
    audio = _audio(read_object(path / AUDIO))
    inputs = [port for port in graph.inputs if port.name != MASK]
    last = () if isinstance(audio, WaveformSettings) else (audio.feature_size,)
    shapes = [[*(port.shape or ())] for port in inputs]
    if [(len(shape), *shape[2:]) for shape in shapes] != [(2 + len(last), *last)]:
        wanted = f"[batch, frames, {last[0]}]" if last else "[batch, samples]"
        got = " and ".join(map(str, shapes)) or "missing"
        raise invalid(f"the input of {GRAPH}", got, f"one of {wanted}, as {AUDIO} says")
    output = graph.outputs[0]
    if len(shape := output.shape or ("batch", "frames", "classes")) != 3:
        raise invalid(f"the output {output.name}", list(shape), "[batch, frames, classes]")
    classes = shape[2] if isinstance(shape[2], int) else None
    alphabet = Alphabet.load(path, classes=classes)._settings
    mask = MASK if len(inputs) < len(graph.inputs) else None
    return Speech(inputs[0].name, mask, output.name, audio, alphabet, _language_model(path))


def _audio(config: dict[str, Any]) -> WaveformSettings | LogMelSettings:
    # Older files of wav2vec2 do not name their kind.
    default = "Wav2Vec2FeatureExtractor" if config.get("feature_size", 1) == 1 else "missing"
    if (kind := str(config.get("feature_extractor_type", default))) not in _EXTRACTORS:
        raise unsupported(f"feature_extractor_type in {AUDIO}", kind, " or ".join(_EXTRACTORS))
    values: dict[str, Any] = {}
    for field in dataclasses.fields(_EXTRACTORS[kind]):
        name, given = f"{field.name} in {AUDIO}", config.get(field.name, field.default)
        if field.type is bool:
            values[field.name] = checks.flag(name, given)
        elif field.type is float:
            values[field.name] = checks.number(name, given or 0, 1, closed=True)
        else:
            most = {"sampling_rate": 192_000, "win_length": values.get("n_fft")}.get(field.name)
            values[field.name] = checks.integer(name, given, 1, most or 8192)
    settings: WaveformSettings | LogMelSettings = _EXTRACTORS[kind](**values)
    return settings


def _language_model(path: Path) -> Ngrams | None:
    found = find_only(path, LANGUAGE_MODELS, "one language model")
    return read_ngrams(found) if found else None

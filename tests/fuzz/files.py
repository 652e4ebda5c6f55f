"""Damaged ARPA files and ONNX graphs, loaded and used through the client, which reads them."""

import gzip
import random
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import seqwire
from fuzz.mutations import Mutator
from helpers.ngrams import arpa_text, random_model
from helpers.node_cases import as_array, node_cases
from seqwire import text
from seqwire._link.waiting import in_background

WORDS = ["a", "ab", "b", "bab"]
FIELDS = (
    *("", "0", "-0", "1", "-1e400", "1e39", "nan", "inf", "-inf", "0x1p3", "1,5", "-", "9" * 30),
    *("<s>", "</s>", "<unk>", "a", "é" * 3000, "\0", "\r", "\\end\\", "\\2-grams:", "\\99-grams:"),
    *("1=0", "2=4000000000", "0=1", "7=1", "1=-1"),
)


class File(NamedTuple):
    """
    Attributes:
        method: the file's name.
        inputs: for a graph, by name.
    """

    method: str
    data: bytes
    inputs: dict | None = None
    commands: tuple = ()


def draw(seed, number):
    rng = random.Random(f"{seed}/{number}")
    return (_arpa if rng.random() < 0.25 else _graph)(rng, Mutator(rng))


def send(address, file, patience):
    """As `campaign.send`."""
    try:
        in_background(lambda: _use(address, file)).result(patience)
    except TimeoutError:
        return "DEADLINE_EXCEEDED", "", {}
    except seqwire.SeqwireError as error:
        return error.code, error.message, {}
    except Exception as error:
        return type(error).__name__, "".join(traceback.format_exception(error, limit=-2)), {}
    return "OK", "", {}


def _use(address, file):
    with tempfile.TemporaryDirectory() as folder, seqwire.connect(address) as gpu:
        (path := Path(folder) / file.method).write_bytes(file.data)
        if file.inputs is not None:
            for output in seqwire.Model(gpu, path).run(**file.inputs).values():
                output.numpy()
            return
        lm = text.LanguageModel(gpu, path)
        lm.score("a bab c")
        scores = np.random.default_rng(0).standard_normal((12, 4), np.float32)
        text.Decoder(gpu, text.Alphabet(["-", "|", "a", "b"]), lm=lm).decode(scores)


def _arpa(rng, mutator):
    model = random_model(rng.random(), rng.randint(1, 4), WORDS, count=8, pruned=rng.random() < 0.3)
    lines = [line.split() for line in arpa_text(model).splitlines()]
    for _ in range(rng.choice((0, 1, 1, 2))):
        line, chance = rng.choice(lines), rng.random()
        if chance < 0.6:
            at = rng.randint(0, len(line))
            line[at : at + rng.choice((0, 1, 1))] = [rng.choice(FIELDS)]
        elif chance < 0.8:
            lines.remove(line)
        else:
            lines.insert(rng.randrange(len(lines)), line)
    data, name = "\n".join(map(rng.choice(" \t").join, lines)).encode(), "model.arpa"
    if rng.random() < 0.2:
        data, name = gzip.compress(data, mtime=0), "model.arpa.gz"
    return File(name, mutator.corrupt(data) if rng.random() < 0.3 else data)


def _graph(rng, mutator):
    """From one of ONNX's cases for any operator. Some of its inputs become constants."""
    cases = node_cases()
    case = rng.choice(cases[rng.choice(sorted(name for name in cases if cases[name]))])
    model, inputs = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    graph = model.graph
    for port, value in zip(graph.input[:], case.data_sets[0][0], strict=False):
        if rng.random() < 0.5 and (inputs or len(graph.input) > 1):
            graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), port.name))
            graph.input.remove(port)
        else:
            inputs[port.name] = as_array(value)
    for port in graph.output:
        for size in port.type.tensor_type.shape.dim:
            size.Clear()
    for _ in range(rng.choice((1, 1, 2))):
        _disturb(rng, mutator, model)
    data = model.SerializeToString()
    return File("model.onnx", mutator.corrupt(data) if rng.random() < 0.05 else data, inputs)


def _disturb(rng, mutator, model):
    """Most changes keep to ONNX's schemas, so that they reach an operator."""
    graph, chance = model.graph, rng.random()
    node = rng.choice(graph.node or [onnx.NodeProto()])
    if chance < 0.35 and node.attribute:
        attribute = rng.choice(node.attribute)
        name, kind = attribute.name, attribute.type
        mutator.mutate(attribute)
        attribute.name, attribute.type = name, kind
    elif chance < 0.6 and graph.initializer:
        tensor = rng.choice(graph.initializer)
        name = tensor.name
        mutator.mutate(tensor)
        tensor.name = name
    elif chance < 0.75 and node.input:
        names = [each.name for each in (*graph.input, *graph.initializer)]
        node.input[rng.randrange(len(node.input))] = rng.choice([*names, "", *node.output])
    elif chance < 0.85:
        node.op_type = rng.choice(sorted(node_cases()))
    else:
        mutator.mutate(model)

"""A user's programs, written against release 0.1.0. They use nothing but its public API.

Run as a script, with a server's address, this prints what they return as JSON.
"""

import asyncio
import json
import sys

import numpy as np

import seqwire
from seqwire import aio

FEATURES, CLASSES = 3, 4


def signal(*shape):
    """Values that depend on no random generator's version."""
    return np.sin(np.arange(np.prod(shape)) ** 2 % 97).reshape(shape).astype(np.float32)


def every_part(gpu):
    """Each kind of layer, cell, bias, type and optimiser."""
    exact = {"precision": "exact"}
    layers = {
        "embedding": seqwire.Embedding(gpu, 5, FEATURES, padding_idx=0),
        "lstm": seqwire.Rnn(
            gpu, "lstm", FEATURES, 4, num_layers=2, bidirectional=True, proj_size=2, dropout=0.25,
            **exact,
        ),
        "gru": seqwire.Rnn(gpu, "gru", 4, 3, bias="single", dtype="float64", **exact),
        "tanh": seqwire.Rnn(gpu, "tanh", 3, 3, bias="none", **exact),
        "relu": seqwire.Rnn(gpu, "relu", 3, 3, **exact),
        "dropout": seqwire.Dropout(gpu, 0.25),
        "head": seqwire.Linear(gpu, 3, CLASSES),
    }  # fmt: skip
    spare = {"half": seqwire.Linear(gpu, 2, 2, bias=False, dtype="float16")}
    each = list(layers.values())
    return layers, spare, {"adam": seqwire.Adam(each[:3]), "sgd": seqwire.Sgd(each[3:])}


def train(gpu, layers, optimizers, steps):
    ctc, losses = seqwire.Ctc(gpu), []
    for _ in range(steps):
        x, runs = gpu.tensor(np.arange(12).reshape(6, 2) % 5), []
        for name, layer in layers.items():
            if name != "embedding":
                x = x.astype("float64" if name == "gru" else "float32")
            runs.append(layer.forward(x, training=True))
            x = runs[-1].y
        result = ctc.loss(x, [[1, 2], [3]], [6, 4], reduction="mean")
        dy = result.grad
        for run in reversed(runs):
            dy = run.backward(dy.astype(run.y.dtype)).x
        for optimizer in optimizers.values():
            optimizer.step()
        losses.append(result.loss.item())
    return losses


def training(gpu):
    gpu.seed(1)
    layers, _, optimizers = every_part(gpu)
    return train(gpu, layers, optimizers, 4)


def recording(gpu):
    gpu.seed(2)
    layer, ctc, x = seqwire.Linear(gpu, FEATURES, CLASSES), seqwire.Ctc(gpu), gpu.zeros((6, 2, 3))
    adam, total = seqwire.Adam(layer, lr=0.1), gpu.matrix(2, 2)
    with gpu.record() as step:
        scores = layer.forward(x * 2, training=True)
        result = ctc.loss(scores.y, [[1, 2], [3]], reduction="sum")
        scores.backward(result.grad)
        adam.step()
        total.add_mat_mat(x[0], x[1].T).scale(0.5)
    losses = []
    for number in range(4):
        x.copy_from(signal(6, 2, 3) + number)
        adam.lr /= 2
        step.run()
        losses.append(result.loss.item())
    return [*losses, total.sum()]


def transfers_and_failures(gpu):
    ramp = np.arange(3 << 20, dtype=np.int32)
    intact = np.array_equal(gpu.tensor(ramp).numpy(), ramp)
    ctc = seqwire.Ctc(gpu)
    try:
        ctc.loss(signal(6, 1, CLASSES), [[CLASSES]]).loss.numpy()
    except seqwire.InvalidArgumentError as error:
        [[best]] = ctc.decode(signal(6, 1, CLASSES), beam=4)
        [alignment] = ctc.align(signal(6, 1, CLASSES), [[1, 2]])
        return [intact, error.argument == "labels[0][0]", *best.labels, *alignment.path.tolist()]
    return []


def streaming(gpu):
    with gpu.recognize("toy") as stream:
        for chunk in signal(5, 8, FEATURES):
            stream.send(chunk)
        return _flat(stream.finish())


async def streaming_in_asyncio(address):
    async with aio.connect(address) as gpu, gpu.recognize("toy") as stream:
        for chunk in signal(5, 8, FEATURES):
            await stream.send(chunk)
        return _flat(await stream.finish())


def _flat(transcript):
    return [*transcript.labels, *transcript.frames, transcript.score, transcript.frames_seen]


def run_all(address):
    with seqwire.connect(address) as gpu:
        programs = training, recording, transfers_and_failures, streaming
        results = {program.__name__: program(gpu) for program in programs}
    return results | {"streaming_in_asyncio": asyncio.run(streaming_in_asyncio(address))}


if __name__ == "__main__":
    print(json.dumps({"client": seqwire.__file__, **run_all(sys.argv[1])}))

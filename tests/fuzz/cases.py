"""The requests. Each follows from a seed and its number alone, and has a call to itself."""

import random
from array import array
from typing import NamedTuple

from fuzz.mutations import Mutator
from fuzz.script import Script
from fuzz.seeds import SEEDS, ctc_request
from fuzz.server import FEATURES, MODEL
from seqwire._shared.checks import ITEM_BYTES
from seqwire._shared.framing import BULK_BYTES
from seqwire._shared.wire import REVISION
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1.recognize_pb2 import RecognizeManyRequest, RecognizeRequest
from seqwire.v1.rnn_pb2 import RnnSettings
from seqwire.v1.tensor_pb2 import Operand
from seqwire.v1.transcribe_pb2 import TranscribeRequest

HELLO = pb.SessionRequest(hello={"revision": REVISION})


class Case(NamedTuple):
    """
    Attributes:
        commands: if every one is sure to be tried: each with whether it was changed, from id 1 on.
    """

    method: str
    messages: list[bytes]
    commands: list[tuple[pb.Command, bool]] = ()


def draw(seed, number, small=False):
    rng = random.Random(f"{seed}/{number}")
    mutator = Mutator(rng, (RnnSettings,) if small else ())
    script = Script(rng, small, extreme=rng.random() < 0.2)
    if (chance := rng.random()) < 0.05:
        return _unary(script, mutator)
    if 0.94 < chance <= 0.96:
        return _transcription(script, mutator)
    if chance > 0.96:
        return (_recognition if chance > 0.98 else _group)(script, mutator)
    rng.choices(list(SEEDS), SEEDS.values())[0](script)
    if chance < 0.1:
        return _broken_stream(script, mutator)
    commands, changed = script.commands, []
    for _ in range(rng.choice((0, 1) if script.extreme else (1, 1, 2, 3))):
        changed.append(_disturb(script, mutator))
    # Now and then nothing is acknowledged, and the server has commands to skip.
    return session(commands, changed, acknowledged=chance > 0.13)


def session(commands, changed=(), acknowledged=True):
    batch = pb.SessionRequest(batch_number=1)
    for number, command in enumerate([*commands, pb.Command(sync={})], 1):
        command.id = number
        batch.commands.append(command)
        if acknowledged:
            batch.commands.add().acknowledge.command_id = number
    tried = [(each, any(each is other for other in changed)) for each in commands]
    messages = [HELLO.SerializeToString(), batch.SerializeToString()]
    return Case("Session", messages, tried if acknowledged else ())


def _disturb(script, mutator):
    """Change the sequence in one place, and return the command that is new there."""
    commands, rng = script.commands, script.rng
    # Most commands are uploads, which would otherwise draw most of the changes.
    weights = [1 if each.HasField("upload") or each.HasField("read") else 5 for each in commands]
    at, chance = rng.choices(range(len(commands)), weights)[0], rng.random()
    command = commands[at]
    operands = [part for part in mutator.parts(command) if isinstance(part, Operand)]
    if chance < 0.25 and operands:
        rng.choice(operands).CopyFrom(_other_tensor(script))
        return command
    if chance < 0.8:
        mutator.mutate(getattr(command, command.WhichOneof("operation") or "sync"))
        return command
    if chance < 0.84:
        mutator.garble(command)
        return command
    if chance < 0.88:
        commands.pop(at)
    elif chance < 0.92:
        command = pb.Command.FromString(command.SerializeToString())
    elif chance < 0.95:
        command = pb.Command(free={"handles": [rng.randint(1, len(commands))]})
    else:
        mutator.invent(command := pb.Command())
    commands.insert(rng.randint(0, len(commands)), command)
    return command


def _other_tensor(script):
    """One that is well-formed, of any shape and type. It is made before all else."""
    count, shape = len(script.commands), [script.size() for _ in range(script.pick(0, 1, 2, 2, 3))]
    operand = script.reals(shape, script.pick(*ITEM_BYTES))
    script.commands[:] = script.commands[count:] + script.commands[:count]
    return Operand(**operand)


def _unary(script, mutator):
    if script.rng.random() < 0.1:
        return Case("GetInfo", [mutator.corrupt(HELLO.SerializeToString())])
    request = ctc_request(script)
    if script.rng.random() < 0.25:
        return Case("CtcLoss", [mutator.corrupt(request.SerializeToString())])
    for _ in range(script.pick(1, 2)):
        mutator.mutate(request)
    return Case("CtcLoss", [request.SerializeToString()])


def _recognition(script, mutator):
    rng, requests = script.rng, [RecognizeRequest(model=MODEL)]
    for _ in range(script.pick(0, 1, 3)):
        features = [rng.gauss(0, 1) for _ in range(FEATURES * script.pick(0, 1, 5, 70))]
        requests.append(RecognizeRequest(width=FEATURES, features=array("f", features).tobytes()))
    return _changed("Recognize", requests, rng, mutator)


def _group(script, mutator):
    rng, numbers = script.rng, [1, 2, 3]
    requests = [RecognizeManyRequest(open=[{"stream": n, "model": MODEL} for n in numbers])]
    for _ in range(script.pick(0, 1, 3)):
        counts = [script.pick(1, 5, 70) for _ in numbers]
        features = array("f", [rng.gauss(0, 1) for _ in range(FEATURES * sum(counts))]).tobytes()
        sizes = {"frame_counts": counts, "widths": [FEATURES] * len(numbers)}
        requests.append(RecognizeManyRequest(streams=numbers, features=features, **sizes))
    requests += RecognizeManyRequest(finish=[1], close=[2]), RecognizeManyRequest(end=True)
    for number, request in enumerate(requests, 1):
        request.number = number
    return _changed("RecognizeMany", requests, rng, mutator)


def _transcription(script, mutator):
    rng, aligns = script.rng, script.flag()
    settings = {
        "model": MODEL,
        "format": "SAMPLE_FORMAT_FLOAT32",
        "width": FEATURES,
        "align": aligns,
    }
    settings["hotwords"] = ["1 2"] * (script.flag() and not aligns)
    requests = [TranscribeRequest(settings=settings, lines=["1 2 3", "4"] * aligns)]
    for _ in range(script.pick(0, 1, 3)):
        features = [rng.gauss(0, 1) for _ in range(FEATURES * script.pick(0, 1, 5, 70))]
        requests.append(TranscribeRequest(samples=array("f", features).tobytes()))
    return _changed("Transcribe", requests, rng, mutator)


def _changed(method, requests, rng, mutator):
    at, by_bytes = rng.randrange(len(requests)), rng.random() < 0.3
    if not by_bytes:
        mutator.mutate(requests[at])
    messages = [each.SerializeToString() for each in requests]
    if by_bytes:
        messages[at] = mutator.corrupt(messages[at])
    return Case(method, messages)


def _broken_stream(script, mutator):
    """A fault in the greeting, the numbering, the order or the bytes of the requests themselves."""
    if script.flag():  # The server cuts a long last chunk from its request by hand.
        script.add(upload={"result": (handle := script.handle()), "shape": [BULK_BYTES // 4]})
        script.add(upload_chunk={"handle": handle, "data": bytes(BULK_BYTES)})
    requests = [
        pb.SessionRequest(hello={"revision": REVISION, "resumable": script.flag()}),
        pb.SessionRequest(batch_number=1, commands=script.commands, close=script.flag()),
    ]
    fault, at = script.pick("field", "envelope", "order", "bytes", "bytes"), script.pick(0, 1, 1)
    if fault == "field":
        mutator.mutate(requests[at])
    elif fault == "envelope":
        mutator.invent(requests[at])
    messages = [each.SerializeToString() for each in requests]
    if fault == "order":
        messages = script.rng.choices([*messages, b""], k=script.pick(0, 1, 2, 3))
    elif fault == "bytes":
        cut = max(len(messages[at]) - BULK_BYTES, 0) or len(messages[at])
        messages[at] = mutator.corrupt(messages[at][:cut]) + messages[at][cut:]
    return Case("Session", messages)

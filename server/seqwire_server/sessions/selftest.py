"""A small problem with a known answer for each family of kernels, run before any client's.

A missing compiler or library, or a GPU that a kernel does not suit, stops the server here.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.wire import DTYPES, MEMBER_NAMES
from seqwire.errors import UnavailableError
from seqwire.v1.compute_pb2 import Command, ServerInfo
from seqwire.v1.text_pb2 import Segments
from seqwire_server.backends import Backend
from seqwire_server.commands import Answer
from seqwire_server.objects.memory import Account
from seqwire_server.sessions.session import Session

log = logging.getLogger(__name__)

_Fields = dict[str, Any]
_Problem = tuple[list[_Fields], list[float]]  # Commands, and what they leave in _ANSWER.

_ANSWER = 100  # A handle.
_TOLERANCE = 5e-3  # Room for TF32.


def self_test(backend: Backend, info: Callable[[], ServerInfo]) -> None:
    seconds = {}
    for family, (commands, expected) in _problems(backend.name):
        started = time.monotonic()
        session = Session(backend, Account("the self-test", backend.memory_bytes), info)
        read = Command(read={"source": {"handle": _ANSWER}})
        if family.endswith("text_decode"):
            read = Command(read_segments={"handle": _ANSWER})
        session.begin([*(Command(**fields) for fields in commands), read])
        [answer], _ = session.advance(math.inf)
        while not answer.ready():
            backend.check()
        session.close()
        if fault := _fault(answer, expected):
            if family != "cudnn":
                raise UnavailableError(f"the self-test of {family} {fault}")
            log.warning("the engine 'cudnn' is not available: its self-test %s", fault)
            backend.disable_cudnn(f"its self-test {fault}")
        seconds[family] = round(time.monotonic() - started, 3)
    log.info("self-test passed", extra={"seconds": seconds})


def _fault(answer: Answer, expected: list[float]) -> str | None:
    if answer.reply.HasField("failure"):
        return f"failed: {answer.reply.failure.message}"
    got = _numbers(answer)
    is_right = len(got) == len(expected) and np.allclose(got, expected, _TOLERANCE, atol=0)
    return None if is_right else f"gave {got}, not {expected}"


def _numbers(answer: Answer) -> NDArray[Any]:
    """A tensor's elements, or a segment's score, times and bytes."""
    if answer.pending is None:
        [best] = Segments.FromString(answer.reply.segments_chunk.data).segments
        return np.array([best.score, best.start_seconds, best.end_seconds, *best.text.encode()])
    dtype = DTYPES.name(answer.reply.read_chunk.dtype, "dtype")
    return np.frombuffer(answer.pending.result(), dtype)


def _problems(backend: str) -> Iterator[tuple[str, _Problem]]:
    # Three of the four paths through two even frames spell the label.
    frames = {"ctc": 1, "x": _literal(np.zeros((2, 1, 2)))}
    labelled = frames | {"labels": _literal([[1]], "int32")}
    for name, fields, expected in [
        ("ctc_loss", labelled | {"result_loss": 2, "result_grad": _ANSWER}, [1 / 6, -1 / 6] * 2),
        (
            "ctc_align",
            labelled | {"result_path": 2, "result_frame_scores": 3, "result_scores": _ANSWER},
            [math.log(1 / 4)],
        ),
        (
            "ctc_decode",
            frames | {"beam": 2, "result_labels": 2, "result_frames": 3, "result_scores": _ANSWER},
            [math.log(3 / 4)],
        ),
    ]:
        yield name, ([{"create_ctc": {"result": 1}}, {name: fields}], expected)

    yield "text_decode", _words(beam=32)
    yield "wide text_decode", _words(beam=256)  # A GPU has another kernel for it.

    yield "rnn", _recurrence()
    if backend == "cuda":
        yield "exact rnn", _recurrence(precision="PRECISION_EXACT")
        yield "cudnn", _recurrence(engine="ENGINE_CUDNN")

    slot = {"value": {"handle": _ANSWER}, "gradient": {"handle": 1}, "result_moments": [2, 3]}
    step = [
        _upload(_ANSWER, [1]),
        _upload(1, [5]),
        {"create_optimizer": {"result": 4, "slots": [slot], "result_steps": 5}},
        {"optimizer_step": {"optimizer": 4, "adam": {"lr": 0.25}, "result_norm": 6}},
    ]
    yield "optimizer", (step, [0.75])

    square = {"tensor": _literal([[1, 2], [3, 4]])}
    members: list[tuple[str, list[_Fields], list[float]]] = [
        ("scale", [{"real": 2}], [8, 4, 4, 20]),
        ("softmax_per_row", [square], [1 / (1 + math.e), math.e / (1 + math.e)] * 2),
        ("copy_rows", [square, {"tensor": _literal([1, 0], "int32")}], [3, 4, 1, 2]),
        ("add_mat_mat", [square, square], [11, 12, 17, 32]),
        ("cholesky", [{"flag": False}], [2, 0, 1, 3]),
    ]
    for member, arguments, expected in members:
        target = {"handle": _ANSWER}
        call = {"member": MEMBER_NAMES.number(member), "target": target, "arguments": arguments}
        yield member, ([_upload(_ANSWER, [[4, 2], [2, 10]]), {"matrix_call": call}], expected)


def _words(beam: int) -> _Problem:
    """Two frames with one path to "ab", a hot word that earns a quarter of the weight."""
    alphabet = {"tokens": ["-", "a", "b"], "pieces": [b"", b"a", b"b"]}
    scores = {"alphabet": alphabet, "frame_seconds": 1}
    search = {"beam": beam, "hotword_weight": 8}
    arguments = [
        {"name": "decoder", "object": 1},
        {"name": "x", "tensor": _literal(np.log([[1, 2, 1], [1, 1, 2]]))},
        {"name": "hotwords", "texts": {"values": ["ab"]}},
    ]
    commands: list[_Fields] = [
        {"create_decoder": {"result": 1, "scores": scores, "search": search}},
        {"call": {"operation": "text_decode", "arguments": arguments, "results": [_ANSWER]}},
    ]
    return commands, [math.log(1 / 4) + 2, 0, 2, *b"ab"]


def _recurrence(**settings: str) -> _Problem:
    """The gradient of two frames of ones, through one tanh unit whose parameters are all 0.5."""
    parameters = [
        {"name": f"{name}_l0", "value": 10 + index, "gradient": 20 + index}
        for index, name in enumerate(["weight_ih", "weight_hh", "bias_ih", "bias_hh"])
    ]
    rnn = {"cell": "CELL_TANH", "input_size": 1, "hidden_size": 1, **settings}
    ones, results = _literal(np.ones((2, 1, 1))), {"result_run": 2, "result_y": 3, "result_h": 4}
    commands: list[_Fields] = [
        {"create_layer": {"result": 1, "rnn": rnn, "parameters": parameters}},
        *(
            {"copy": {"target": {"handle": p["value"]}, "source": _literal(0.5)}}
            for p in parameters
        ),
        {"rnn_forward": {"layer": 1, "x": ones, "training": True, **results}},
        {"rnn_backward": {"run": 2, "dy": ones, "result_dx": _ANSWER, "result_dh": 5}},
    ]
    first = math.tanh(1.5)
    last_gradient = (1 - math.tanh(1.5 + first / 2) ** 2) / 2
    return commands, [(1 - first**2) * (1 + last_gradient) / 2, last_gradient]


def _literal(values: Any, dtype: str = "float32") -> _Fields:
    array = np.asarray(values, dtype)
    fields = {"dtype": DTYPES.number(dtype), "shape": array.shape, "data": array.tobytes()}
    return {"literal": fields}


def _upload(handle: int, values: Any) -> _Fields:
    return {"upload": {"result": handle, **_literal(values)["literal"]}}

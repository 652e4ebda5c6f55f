"""Routines, as another language's client sends them."""

import random

import numpy as np
import pytest

from fuzz.calls import NAMES, table_call
from fuzz.script import Script
from helpers.processes import Server
from helpers.wire import RawSession
from seqwire._shared import typed_commands
from seqwire._shared.operations import TABLE
from seqwire._shared.wire import DTYPES
from seqwire_server.plans.arguments import named_handles

ROUTINE = 10_000


def upload(handle, values, dtype="float32"):
    values = np.asarray(values, dtype)
    fields = {"shape": values.shape, "dtype": DTYPES.number(dtype), "data": values.tobytes()}
    return {"upload": {"result": handle, **fields}}


def call(operation, result, **given):
    """An int is a tensor's name, a float a number, and a dict an operand."""
    forms = {float: "real", str: "text", dict: "tensor"}
    arguments = [
        {"name": name} | ({"tensor": {"handle": x}} if type(x) is int else {forms[type(x)]: x})
        for name, x in given.items()
    ]
    return {"operation": operation, "arguments": arguments, "results": [result]}


def create(operands, results, *calls):
    fields = {"operands": operands, "results": results, "calls": calls}
    return {"create_routine": {"result": ROUTINE, **fields}}


def run(operands, results):
    return {"run_routine": {"routine": ROUTINE, "operands": operands, "results": results}}


def read(raw, handle):
    reply = raw.ask({"read": {"source": {"handle": handle}}})
    assert not reply.HasField("failure"), reply.failure
    chunk = reply.read_chunk
    return np.frombuffer(chunk.data, DTYPES.name(chunk.dtype, "")).reshape(chunk.shape)


@pytest.fixture
def raw(server):
    with RawSession(server.address) as raw:
        yield raw


def takes_a_compound(name):
    return any(each.kind in ("elements", "references") for each in TABLE[name].parameters.values())


@pytest.mark.parametrize(
    "name", [n for n in NAMES if not TABLE[n].is_member or takes_a_compound(n)]
)
def test_each_run_gives_what_the_call_would(raw, name):
    """On a GPU the later runs repeat recorded launches, on other values at other addresses."""
    table_call(script := Script(random.Random(1), small=True), name)
    *setup, plain, reading = script.commands
    setup = [
        each for each in setup if each.WhichOneof("operation") != plain.WhichOneof("operation")
    ]
    kind = plain.WhichOneof("operation")
    message = typed_commands.to_call(kind, getattr(plain, kind))
    named = [*dict.fromkeys(h for each in message.arguments for h in named_handles(each) if h)]
    results = [h for h in message.results[:1] if h == reading.read.source.handle]
    raw.send(create(named, results, message))
    free = {"free": {"handles": range(1, 100)}}
    for turn in range(3):
        for each in setup:
            if each.upload.dtype == DTYPES.number("float32") and not len(each.upload.data) % 4:
                each.upload.data = (np.frombuffer(each.upload.data, "f4") * 0.75).tobytes()
        expected = raw.ask(free, *setup, plain, reading)
        assert expected.HasField("read_chunk")
        spacer = upload(100 + turn, [0])
        assert raw.ask(free, spacer, *setup, run(named, results), reading) == expected


def test_its_operands_may_change_their_shapes_and_types(raw):
    raw.send(create([7], [9], call("exp", 8, x=7), call("add", 9, a=8, b=7)))
    for handle, (x, dtype) in enumerate([([1, 2], "float32")] * 2 + [([[3]], "float64")], 1):
        raw.send(upload(handle, x, dtype), run([handle], [100 + handle]))
        np.testing.assert_allclose(read(raw, 100 + handle), np.exp(x) + x, 1e-6, strict=False)


def test_a_chain_is_not_rounded_between_its_calls(raw):
    raw.send(create([1], [3], call("add", 2, a=1, b=4096.0), call("subtract", 3, a=2, b=4096.0)))
    raw.send(upload(1, [1], "float16"), run([1], [2]))
    assert read(raw, 2) == [1]


@pytest.mark.parametrize(
    ("results", "calls", "expected"),
    [
        pytest.param(
            [2, 3],
            [call("negative", 2, x=1), call("multiply", 3, a=2, b=2)],
            [[-1.5, 2049], [2.25, 2049**2]],
            id="a result within it",
        ),
        pytest.param(
            [4],
            [
                call("cast", 2, source=1, dtype="float16"),
                call("cast", 3, source=2, dtype="float32"),
                call("add", 4, a=3, b=0.0),
            ],
            [[1.5, -2048]],
            id="a cast that rounds",
        ),
        pytest.param(
            [4],
            [
                call("sign", 2, x=1),
                call("add", 3, a=2, b=2),
                call("divide", 4, a=2, b=3),
            ],
            [[0.5, 0.5]],
            id="whole numbers",
        ),
        pytest.param(
            [4],
            [
                call("less", 2, a=1, b=0.0),
                call("leaky_relu", 3, x=1, slope=2.0),
                call("where", 4, condition=2, a=3, b=7.0),
            ],
            [[7, -4098]],
            id="a mask",
        ),
        pytest.param(
            [3],
            [
                call("negative", 2, x=1),
                call("add", 3, a=2, b={"handle": 2, "view": {"shape": [2], "strides": [0]}}),
            ],
            [[-3, 2047.5]],
            id="a view",
        ),
        pytest.param(
            [4],
            [
                call("negative", 2, x=1),
                call("add", 3, a=2, b=1.0),
                call("sum", 5, x=3),
                call("add", 4, a=2, b=5),
            ],
            [[2048, 4098.5]],
            id="a later use",
        ),
    ],
)
def test_fusing_changes_no_value(raw, results, calls, expected):
    raw.send(create([1], results, *calls), upload(1, [1.5, -2049]))
    for start in (100, 200):
        raw.send(run([1], handles := range(start, start + len(results))))
        np.testing.assert_array_equal([read(raw, handle) for handle in handles], expected)


def test_a_write_makes_a_mirrored_index_stale(raw):
    raw.send(create([1], [], call("add", 0, a=1, b=1, out=1)), upload(1, [1], "int64"))
    raw.send(upload(2, np.arange(4)), run([1], []))
    take = call("index", 3, x=2) | {"operation": "gather"}
    take["arguments"].append({"name": "index", "tensor": {"handle": 1}})
    raw.send({"call": take})
    assert read(raw, 3) == [2]
    assert (
        "out of range" in raw.ask(run([1], []), {"call": take | {"results": [4]}}).failure.message
    )


NEGATE = call("negative", 2, x=1)


@pytest.mark.parametrize(
    ("argument", "commands"),
    [
        ("operands and results", [create([1], [1], NEGATE)]),
        ("calls", [create([1], [2], call("ctc_loss", 2, x=1))]),
        ("len(calls)", [create([1], [2], *[NEGATE] * 1001)]),
        ("results", [create([1], [3], NEGATE), run([1], [5])]),
        ("results", [create([1], [2], NEGATE), run([1], [1])]),
        ("len(results)", [create([1], [2], NEGATE), run([1], [])]),
        ("operands", [create([1], [2], NEGATE), run([], [5])]),
        ("operands", [create([1], [2], NEGATE), run([9], [5])]),
        ("operands", [create([1, 3], [2], NEGATE), run([1, 1], [5])]),
        ("x", [create([3], [2], NEGATE), run([1], [5])]),
    ],
)
def test_mistakes_are_refused(raw, argument, commands):
    assert raw.ask(upload(1, [1]), *commands).failure.argument == argument


def test_a_wrong_call_is_refused_before_any_runs(raw):
    raw.send(create([1], [3], call("negative", 0, x=1, out=1), call("matmul", 3, a=1, b=1)))
    reply = raw.ask(upload(1, [[1, 2]]), {"id": 5} | run([1], [2]))
    assert (reply.failure.operation, reply.failure.argument) == ("matmul", "b.shape")
    raw.send({"acknowledge": {"command_id": 5}})
    assert read(raw, 1).tolist() == [[1, 2]]


@pytest.mark.parametrize("unmade", [[3, 0], [5, 5]])
def test_the_name_of_a_result_that_is_not_made_means_nothing(raw, unmade):
    backward = call("linear_backward", 5, dy=4, weight=1, dx_dtype="float32")
    backward["results"] += unmade
    calls = call("negative", 3, x=1), call("negative", 4, x=3), backward
    raw.send(upload(1, [[2]]), create([1], [5], *calls), run([1], [2]))
    assert read(raw, 2) == 4


def test_each_run_on_large_tensors_counts_towards_the_turn(backend):
    prelude = """
        from seqwire_server.plans import call
        call.pause = lambda seconds: print(seconds, flush=True)
    """
    with Server("--listen", "127.0.0.1:0", "--backend", backend, prelude=prelude) as server:
        with RawSession(server.address) as raw:
            reply = raw.ask(
                {"zeros": {"result": 1, "shape": [1 << 24]}},
                create([1], [2], call("gelu", 2, x=1)),
                run([1], [2]),
                run([1], [3]),
                {"sync": {}},
            )
            assert reply.HasField("synced"), reply
        server.process.terminate()
        seconds = np.float64(server.process.stdout.read().split())
    np.testing.assert_allclose(seconds / seconds[0], [1, 2, 2])

"""`Call` as another language's client sends it, and the typed commands that stand for one."""

import random

import numpy as np
import pytest

from fuzz.calls import NAMES, table_call
from fuzz.script import Script
from helpers.wire import RawSession
from seqwire._shared import typed_commands
from seqwire.errors import UnsupportedError
from seqwire.v1 import error_pb2
from seqwire.v1.call_pb2 import Call

ZEROS = {"zeros": {"result": 1, "shape": [2, 3]}}
X = {"name": "x", "tensor": {"handle": 1}}


def call(operation, *arguments, results=(2,)):
    return {"call": {"operation": operation, "arguments": arguments, "results": results}}


def test_arguments_come_in_any_order_and_defaults_are_left_out(server):
    with RawSession(server.address) as raw:
        raw.send(
            ZEROS,
            call("softmax", X),
            call("softmax", {"name": "axis", "integer": 0}, X, results=[3]),
        )
        for handle, share in [(2, 1 / 3), (3, 1 / 2)]:
            chunk = raw.ask({"read": {"source": {"handle": handle}}}).read_chunk
            assert chunk.shape == [2, 3]
            np.testing.assert_allclose(np.frombuffer(chunk.data, "<f4"), share, rtol=1e-6)


@pytest.mark.parametrize(
    ("code", "operation", "argument", "command"),
    [
        ("UNIMPLEMENTED", "call", "operation", call("swish", X)),
        ("INVALID_ARGUMENT", "gelu", "x", call("gelu")),
        ("INVALID_ARGUMENT", "gelu", "x", call("gelu", X, X)),
        ("INVALID_ARGUMENT", "gelu", "x", call("gelu", {"name": "x", "real": 1})),
        ("INVALID_ARGUMENT", "gelu", "y", call("gelu", X | {"name": "y"})),
        (
            "INVALID_ARGUMENT",
            "gelu",
            "approximate",
            call("gelu", X, {"name": "approximate", "text": "a"}),
        ),
        ("INVALID_ARGUMENT", "gelu", "len(results)", call("gelu", X, results=[])),
        ("INVALID_ARGUMENT", "gelu", "len(results)", call("gelu", X, results=[2, 3])),
        ("INVALID_ARGUMENT", "gelu", "result", call("gelu", X, results=[1])),
        (
            "INVALID_ARGUMENT",
            "set_zero",
            "len(results)",
            call("matrix.set_zero", X | {"name": "self"}),
        ),
        (
            "INVALID_ARGUMENT",
            "layer_forward",
            "layer",
            call("layer_forward", {"name": "layer", "object": 1}),
        ),
        (
            "INVALID_ARGUMENT",
            "sum",
            "axes",
            call("sum", X, {"name": "axes", "integers": {"values": [0] * 10**6}}),
        ),
        (
            "INVALID_ARGUMENT",
            "add",
            "len(arguments)",
            {"matrix_call": {"member": "MATRIX_MEMBER_ADD"}},
        ),
        ("NOT_FOUND", "gelu", "x", call("gelu", {"name": "x", "tensor": {"handle": 9}})),
    ],
)
def test_a_refused_call_names_its_fault_and_makes_nothing(
    server, code, operation, argument, command
):
    with RawSession(server.address) as raw:
        failure = raw.ask(ZEROS, command).failure
        assert error_pb2.ErrorCode.Name(failure.code) == f"ERROR_CODE_{code}"
        assert (failure.operation, failure.argument) == (operation, argument)
        assert raw.ask({"acknowledge": {}}, call("gelu", X), {"sync": {}}).HasField("synced")


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("matrix.")])
def test_a_member_means_the_same_as_a_typed_command(name):
    table_call(script := Script(random.Random(0), small=True), name)
    kind = (command := script.commands[-2]).WhichOneof("operation")
    sent = typed_commands.to_call(kind, getattr(command, kind))
    back = typed_commands.to_call("matrix_call", typed_commands.from_call(sent).matrix_call)
    given = [each for each in sent.arguments if each.text != "exact"]
    assert (back.operation, back.results, list(back.arguments)) == (name, sent.results, given)


@pytest.mark.parametrize("argument", [{"name": "precision", "text": "fast"}, {"name": "bias"}])
def test_a_product_with_newer_arguments_has_no_typed_command(argument):
    with pytest.raises(UnsupportedError, match="Upgrade the server"):
        typed_commands.from_call(Call(operation="matmul", arguments=[argument], results=[1]))

"""The protocol as another language's client meets it, with what ours would never send."""

import struct

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import seqwire
from helpers.processes import PATIENCE_SECONDS
from helpers.wire import SERVICE, RawSession, channel_to, open_stream
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1 import error_pb2, tensor_pb2

SIX = struct.pack("<6f", 0, 1, 2, 3, 4, 5)
TENSOR, PARTIAL, CTC, LAYER, NEW = range(1, 6)
WHOLE = {"handle": TENSOR}
SYNC = {"sync": {}}
HELLO = {"hello": {"revision": 1}}


def view(offset, shape, strides):
    return {"handle": TENSOR, "view": {"offset": offset, "shape": shape, "strides": strides}}


def read(source):
    return {"read": {"source": source}}


def integers(*values, shape=None):
    data = struct.pack(f"<{len(values)}i", *values)
    shape = shape or [len(values)]
    return {"literal": {"dtype": tensor_pb2.DATA_TYPE_INT32, "shape": shape, "data": data}}


def ctc_loss(**fields):
    valid = {"ctc": CTC, "x": view(0, [3, 1, 2], [2, 2, 1]), "labels": integers(1, shape=[1, 1])}
    return {"ctc_loss": valid | {"result_loss": NEW} | fields}


def create_layer(**settings):
    return {"create_layer": {"result": NEW, **settings}}


@pytest.fixture
def channel(server):
    with channel_to(server.address) as opened:
        yield opened


@pytest.fixture
def raw(server):
    with RawSession(server.address) as session:
        session.send(
            {"upload": {"result": TENSOR, "shape": [2, 3], "data": SIX}},
            {"upload": {"result": PARTIAL, "shape": [2, 3], "data": SIX[:-1]}},
            {"create_ctc": {"result": CTC}},
            {"create_layer": {"result": LAYER, "dropout": {}}},
        )
        yield session


REFUSALS = {
    "INVALID_ARGUMENT": [
        ("result", {"zeros": {"result": 0}}),
        ("result", {"zeros": {"result": TENSOR}}),
        ("shape", {"zeros": {"result": NEW, "shape": [-1]}}),
        ("shape", {"zeros": {"result": NEW, "shape": [2**32, 2**32]}}),
        ("data", {"upload": {"result": NEW, "shape": [5], "data": SIX}}),
        ("offset_bytes", {"upload_chunk": {"handle": PARTIAL, "offset_bytes": 0, "data": b"x"}}),
        ("data", {"upload_chunk": {"handle": TENSOR, "offset_bytes": 24, "data": b"x"}}),
        ("source", read({})),
        ("source", read({"handle": CTC})),
        ("source.data", read({"literal": {"shape": [6], "data": SIX[:-1]}})),
        ("source.view", read(view(1, [6], [1]))),
        ("source.view", read(view(-1, [], []))),
        ("source.view", read(view(1, [3], [-1]))),
        ("source.view", read(view(0, [5], [2**62]))),
        ("source.view.strides", read(view(0, [2, 3], [1]))),
        ("target", {"copy": {"target": view(0, [2, 3], [1, 1]), "source": WHOLE}}),
        ("target", {"copy": {"target": integers(1), "source": integers(1)}}),
        ("source.shape", {"copy": {"target": WHOLE, "source": view(0, [2], [1])}}),
        ("operator", {"arithmetic": {"result": NEW, "a": WHOLE, "b": WHOLE}}),
        ("b.shape", {"matmul": {"result": NEW, "a": WHOLE, "b": WHOLE}}),
        ("len(parts)", {"concatenate": {"result": NEW}}),
        ("x.shape", ctc_loss(x=WHOLE)),
        ("labels.dtype", ctc_loss(labels=WHOLE)),
        ("input_lengths.shape", ctc_loss(input_lengths=integers(3, 3))),
        ("result_grad", ctc_loss(result_grad=NEW)),
        ("ctc", ctc_loss(ctc=LAYER)),
        ("blank", {"set_ctc": {"ctc": CTC, "settings": {"blank": -1}}}),
        ("hidden_size", create_layer(rnn={"input_size": 1})),
        ("parameters", create_layer(linear={"in_features": 1, "out_features": 1})),
        ("layer", {"get_rnn_state": {"layer": LAYER}}),
        (
            "slots[0].result_moments",
            {"create_optimizer": {"slots": [{"value": WHOLE, "gradient": WHOLE}]}},
        ),
    ],
    "NOT_FOUND": [("source", read({"handle": 99})), ("run", {"layer_backward": {"run": 99}})],
    "FAILED_PRECONDITION": [
        ("source", read({"handle": PARTIAL})),
        ("source", {"copy": {"target": WHOLE, "source": {"handle": PARTIAL}}}),
    ],
    "RESOURCE_EXHAUSTED": [
        ("", {"upload": {"result": NEW, "shape": [2**44]}}),
        ("", read(view(0, [2**44], [0]))),
    ],
    "UNIMPLEMENTED": [
        ("dtype", {"zeros": {"result": NEW, "dtype": 99}}),
        ("reduction", ctc_loss(reduction=99)),
        ("cell", create_layer(rnn={"cell": 99, "input_size": 1, "hidden_size": 1})),
        ("settings", create_layer()),
    ],
}


@pytest.mark.parametrize(
    ("code", "argument", "command"),
    [
        pytest.param(code, argument, command, id=f"{next(iter(command))} {argument or code}")
        for code, rows in REFUSALS.items()
        for argument, command in rows
    ],
)
def test_the_server_checks_everything_again(raw, code, argument, command):
    reply = raw.ask(command | {"id": 7}, SYNC)
    failure = reply.failure
    assert error_pb2.ErrorCode.Name(failure.code) == f"ERROR_CODE_{code}"
    assert (reply.command_id, [failure.operation], failure.argument) == (7, [*command], argument)
    unused = {"zeros": {"result": NEW}}
    assert raw.ask({"acknowledge": {"command_id": 7}}, unused, read(WHOLE)).read_chunk.data == SIX


def test_an_unknown_command_is_refused(raw):
    newer = pb.Command.FromString(b"\xba\x3e\x00")  # An empty message in field 999.
    assert raw.ask(newer).failure.code == error_pb2.ERROR_CODE_UNIMPLEMENTED


def test_only_the_right_acknowledgement_ends_the_skipping(raw):
    assert raw.ask(read({}) | {"id": 1}).HasField("failure")
    raw.send(SYNC | {"id": 2}, {"acknowledge": {"command_id": 2}}, SYNC | {"id": 3})
    reply = raw.ask({"acknowledge": {"command_id": 1}}, SYNC | {"id": 4})
    assert (reply.command_id, reply.WhichOneof("answer")) == (4, "synced")


def test_an_upload_may_be_cut_anywhere_and_wait_for_its_end(raw):
    rest = {"upload_chunk": {"handle": PARTIAL, "offset_bytes": 23, "data": SIX[-1:]}}
    assert raw.ask(rest, read({"handle": PARTIAL})).read_chunk.data == SIX


def test_a_view_may_repeat_elements(raw):
    chunk = raw.ask(read(view(4, [2, 2], [0, -3]))).read_chunk
    assert (chunk.shape, chunk.last) == ([2, 2], True)
    assert struct.unpack("<4f", chunk.data) == (4, 1, 4, 1)


def test_unset_fields_take_their_documented_defaults(raw):
    raw.send({"zeros": {"result": 20}}, {"upload": {"result": 21, "data": struct.pack("<f", 5)}})
    slot = {"value": {"handle": 20}, "gradient": {"handle": 21}, "result_moments": [22, 23]}
    raw.send({"create_optimizer": {"result": 24, "slots": [slot], "result_steps": 25}})
    raw.send({"optimizer_step": {"optimizer": 24, "adam": {}, "result_norm": 26}})
    [value] = struct.unpack("<f", raw.ask(read({"handle": 20})).read_chunk.data)
    assert value == pytest.approx(-0.001, rel=1e-5)  # Adam's first step is the learning rate.


def test_handles_belong_to_their_session(raw, server):
    assert raw.ask(SYNC).HasField("synced")
    with RawSession(server.address) as other:
        reply = other.ask({"free": {"handles": [TENSOR]}}, read(WHOLE))
        assert reply.failure.code == error_pb2.ERROR_CODE_NOT_FOUND
    assert raw.ask(read(WHOLE)).read_chunk.data == SIX


@pytest.mark.parametrize(
    ("requests", "complaint"),
    [
        ([{"batch_number": 1, "commands": [SYNC]}], "hello"),
        ([{"hello": {}}], "revision"),
        ([HELLO, {"batch_number": 2}], "expected batch 1"),
        ([HELLO, {"batch_number": 1}, {"batch_number": 1}], "expected batch 2"),
        ([HELLO, HELLO | {"batch_number": 1}], "no hello"),
    ],
)
def test_a_stream_out_of_order_is_ended(channel, requests, complaint):
    call = open_stream(channel, (pb.SessionRequest(**request) for request in requests))
    with pytest.raises(grpc.RpcError, match=complaint):
        list(call)
    assert call.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_newer_client_is_told_the_servers_revision(channel):
    [response] = open_stream(channel, iter([pb.SessionRequest(hello={"revision": 99})]))
    assert response.welcome.revision == 4


def test_get_info_agrees_with_the_session(channel, gpu, backend):
    reply = channel.unary_unary(f"/{SERVICE}/GetInfo")(b"", timeout=PATIENCE_SECONDS)
    told, info = pb.GetInfoResponse.FromString(reply).server, gpu.info()
    assert told.backend == info.backend == backend
    assert told.version == info.version == seqwire.__version__
    assert told.device == info.device != ""
    assert told.limits.max_message_bytes == info.limits.max_message_bytes == 4 * 2**20
    assert told.limits.memory_bytes == info.limits.memory_bytes > 0


@pytest.mark.parametrize("service", ["", SERVICE])
def test_health(channel, service):
    request = health_pb2.HealthCheckRequest(service=service)
    reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE_SECONDS)
    assert reply.status == reply.SERVING


def test_reflection_describes_the_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    [service] = database.FindFileContainingSymbol(SERVICE).service
    assert {"Session", "GetInfo", "CtcLoss"} <= {method.name for method in service.method}


def test_long_uploads_may_interleave_and_be_abandoned(server, rng):
    """The abandoned one's memory goes to a new tensor while its bytes may still be on their way."""
    size, step = 12 << 20, 3 << 19
    values = {handle: rng.bytes(size) for handle in (1, 2, 3)}
    declared = {"dtype": tensor_pb2.DATA_TYPE_INT32, "shape": [size // 4]}
    with RawSession(server.address) as raw:
        raw.send(*({"upload": {"result": handle, **declared}} for handle in values))
        for offset in range(0, size, step):
            for handle, data in values.items():
                chunk = {"offset_bytes": offset, "data": data[offset : offset + step]}
                raw.send({"upload_chunk": {"handle": handle, **chunk}})
            if offset == 2 * step:
                del values[3]
                raw.send({"free": {"handles": [3]}}, {"zeros": {"result": 4, **declared}})
        for handle, data in (values | {4: bytes(size)}).items():
            chunks = [raw.ask(read({"handle": handle})).read_chunk]
            while not chunks[-1].last:
                chunks.append(next(raw.replies).read_chunk)
            assert b"".join(chunk.data for chunk in chunks) == data

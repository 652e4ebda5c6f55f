"""Matrix calls as another language's client makes them, and calls that repeat."""

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.wire import RawSession
from seqwire.v1.matrix_member_pb2 import MatrixMember

equal = np.testing.assert_array_equal


def zeros(handle, *shape):
    return {"zeros": {"result": handle, "shape": shape}}


def call(member, *arguments, **fields):
    number = MatrixMember.Value(f"MATRIX_MEMBER_{member.upper()}")
    fields = {"member": number, "target": {"handle": 1}, "arguments": arguments} | fields
    return {"matrix_call": fields}


def read(raw, handle):
    chunk = raw.ask({"read": {"source": {"handle": handle}}}).read_chunk
    return np.frombuffer(chunk.data, "<f4").reshape(chunk.shape)


def places(*pairs):
    data = np.array(pairs, "<i4").tobytes()
    literal = {"dtype": "DATA_TYPE_INT32", "shape": [len(pairs), 2], "data": data}
    return {"references": {"matrices": [{"handle": 2}], "places": {"literal": literal}}}


def test_pairs_and_elements_as_messages(server):
    elements = [{"row": 1, "column": 2, "weight": 0.5}] * 2
    with RawSession(server.address) as raw:
        raw.send(
            zeros(1, 2, 3),
            call("add_elements", {"elements": {"elements": elements}}),
            call("add_elements", {"elements": {"elements": elements}}, alpha=3),
            call("lookup", {"pairs": {"pairs": [{"first": 1, "second": 2}, {}]}}, result=2),
        )
        equal(read(raw, 2), [4, 0])


@pytest.mark.parametrize(
    ("argument", "target", "command"),
    [
        ("self.shape", {}, call("copy_rows", places((0, 0)))),
        (
            "self.dtype",
            {"shape": [1, 1], "dtype": "DATA_TYPE_INT32"},
            call("add_elements", {"elements": {"elements": [{"weight": np.nan}]}}),
        ),
    ],
)
def test_the_target_is_checked_before_arguments_are_read_by_it(server, argument, target, command):
    with RawSession(server.address) as raw:
        reply = raw.ask({"zeros": {"result": 1} | target}, zeros(2, 1, 1), command)
    assert reply.failure.argument == argument


REPEATING = {"handle": 1, "view": {"shape": [2, 3], "strides": [0, 1]}}


@pytest.mark.parametrize(
    ("argument", "command"),
    [
        ("member", call("unspecified")),
        ("member", {"matrix_call": {"member": 999}}),
        ("len(arguments)", call("add")),
        ("value", call("add", {"integer": 1})),
        ("value", call("add", {})),
        ("alpha", call("add", {"real": 1}, alpha=2)),
        ("allow_tf32", call("add", {"real": 1}, allow_tf32=True)),
        ("result", call("add", {"real": 1}, result=5)),
        ("result", call("sum")),
        ("self", call("add", {"real": 1}, target=REPEATING)),
        ("a.shape", call("add_mat", {"tensor": {"handle": 2}})),
        ("a", call("add_smat", {"structured": {"handle": 2}})),
        ("col", call("copy_col_from_vec", {"tensor": {"handle": 3}}, {"integer": 3})),
        ("src[1][0]", call("copy_rows", places((0, 0), (1, 0)))),
        ("src[1][1]", call("copy_rows", places((0, 0), (0, 4)))),
        ("dst[1][1]", call("add_to_rows", places((-1, 9), (0, -1)))),
        ("structure", {"create_structured_matrix": {"result": 5}}),
    ],
)
def test_the_server_checks_a_call_itself(server, argument, command):
    with RawSession(server.address) as raw:
        failure = raw.ask(
            zeros(1, 2, 3), zeros(2, 4, 3), zeros(3, 2), command, {"sync": {}}
        ).failure
        assert failure.argument == argument
        raw.send({"acknowledge": {}})
        assert not read(raw, 1).any()


def test_the_same_bytes_follow_a_handle_to_its_new_tensor(server):
    add = call("add", {"real": 1})
    with RawSession(server.address) as raw:
        raw.send(zeros(1, 2, 3), add, add, {"free": {"handles": [1]}}, zeros(1, 9, 9), add)
        equal(read(raw, 1), np.ones((9, 9)))
        assert raw.ask({"free": {"handles": [1]}}, add).failure.argument == "self"


def test_a_repeated_call_sees_new_values_and_is_a_write(gpu):
    layer, x, a = seqwire.Linear(gpu, 2, 2), gpu.matrix(2, 2), gpu.matrix(2, 2)
    for value in range(1, 4):
        run = layer.forward(x, training=True)
        x.add_mat_mat(a.set(value), a.T, beta=0).add_mat(x.T).add_mat_mat(a[::-1], a, alpha=-1)
        equal(x, np.full((2, 2), 2 * value**2))
        with refused("x", "FAILED_PRECONDITION"):
            run.backward(x).x.numpy()


def test_calls_that_look_alike_are_told_apart(gpu, server):
    m = gpu.matrix(1, 2)
    assert not np.signbit(m.set(0.0).numpy()).any()
    assert np.signbit(m.set(-0.0).numpy()).all()
    v, other = gpu.tensor([3], "float32"), gpu.matrix(1, 2).set(1)
    m.copy_col_from_vec(v, 1)
    with refused("col"):
        m.copy_col_from_vec(v, 1.0)
    equal(m.add_mat(other).swap(other).add_mat(other), [[2, 5]])
    with seqwire.connect(server.address) as second:
        strangers = [second.matrix(1, 2) for _ in range(4)]
        for stranger in strangers:
            with refused("a", "NOT_FOUND"):
                m.add_mat(stranger)
    other.free()
    with refused("a", "NOT_FOUND"):
        m.add_mat(other)

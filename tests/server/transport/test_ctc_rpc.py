"""Compute.CtcLoss, the call that needs no session."""

import math

import grpc
import numpy as np
import pytest

from helpers.compare import TOLERANCE, assert_close, rounded
from helpers.paths import LABELS, LENGTHS, pytorch
from helpers.processes import PATIENCE_SECONDS, Server
from helpers.wire import SERVICE, channel_to
from seqwire.v1.compute_pb2 import GetInfoRequest, GetInfoResponse
from seqwire.v1.ctc_pb2 import CtcLossRequest, CtcLossResponse

SMALL = {"shape": [2, 1, 2], "x": [0] * 4, "labels": [{"labels": [1]}]}
SMALL_LOSS = [pytest.approx(-math.log(0.75), rel=TOLERANCE["float32"])]


def call(channel, **fields):
    method = channel.unary_unary(
        f"/{SERVICE}/CtcLoss", CtcLossRequest.SerializeToString, CtcLossResponse.FromString
    )
    return method(CtcLossRequest(**fields), timeout=PATIENCE_SECONDS)


def problem(x, labels):
    return {"shape": x.shape, "x": x.ravel().tolist(), "labels": [{"labels": r} for r in labels]}


@pytest.fixture
def channel(server):
    with channel_to(server.address) as opened:
        yield opened


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_loss_and_gradient(channel, rng, reduction, batch_first):
    x = rounded(rng.standard_normal((12, 5, 7)), "float32")
    loss, grad = pytorch(x, LABELS, LENGTHS, reduction, blank=6)
    if batch_first:
        x, grad = x.swapaxes(0, 1), grad.swapaxes(0, 1)
    response = call(
        channel,
        **problem(x, LABELS),
        settings={"blank": 6, "batch_first": batch_first},
        input_lengths=LENGTHS,
        reduction=f"REDUCTION_{reduction.upper()}",
        grad=True,
    )
    assert_close(response.loss, loss.ravel(), TOLERANCE["float32"], "loss")
    assert_close(response.grad, grad.ravel(), TOLERANCE["float32"], "grad")


@pytest.mark.parametrize(
    ("fields", "loss"),
    [
        pytest.param({}, SMALL_LOSS, id="defaults"),
        pytest.param({"settings": {"dtype": "DATA_TYPE_FLOAT64"}}, SMALL_LOSS, id="unused dtype"),
        pytest.param({"settings": {"input": "CTC_INPUT_PROBS"}}, [math.inf], id="impossible"),
        pytest.param({"shape": [2, 0, 2], "x": [], "labels": []}, [], id="no sequences"),
        pytest.param({"shape": [0, 1, 2], "x": [], "labels": [{}]}, [0], id="no frames"),
    ],
)
def test_loss_alone(channel, fields, loss):
    response = call(channel, **SMALL | fields)
    assert (list(response.loss), list(response.grad)) == (loss, [])


def test_a_gradient_of_several_chunks(channel, rng):
    x = rounded(rng.standard_normal((10, 2, 30_000)), "float32")
    response = call(channel, **problem(x, [[7], [9, 8]]), grad=True)
    _, grad = pytorch(x, [[7], [9, 8]], [10, 10])
    assert_close(response.grad, grad.ravel(), TOLERANCE["float32"])


@pytest.mark.parametrize(
    ("fields", "code", "argument"),
    [
        ({"shape": []}, "INVALID_ARGUMENT", "shape"),
        ({"shape": [2, 2]}, "INVALID_ARGUMENT", "shape"),
        ({"shape": [-2, 1, -2]}, "INVALID_ARGUMENT", "shape"),
        ({"shape": [2**32, 2**32, 1], "x": []}, "INVALID_ARGUMENT", "shape"),
        ({"x": [0] * 3}, "INVALID_ARGUMENT", "len(x)"),
        ({"labels": []}, "INVALID_ARGUMENT", "len(labels)"),
        ({"labels": [{"labels": [1, 2]}]}, "INVALID_ARGUMENT", "labels[0][1]"),
        ({"input_lengths": [3]}, "INVALID_ARGUMENT", "input_lengths[0]"),
        ({"input_lengths": [2, 2]}, "INVALID_ARGUMENT", "input_lengths.shape"),
        ({"settings": {"blank": -1}}, "INVALID_ARGUMENT", "blank"),
        ({"reduction": 99}, "UNIMPLEMENTED", "reduction"),
    ],
)
def test_a_failure_is_the_status(channel, fields, code, argument):
    with pytest.raises(grpc.RpcError) as caught:
        call(channel, **SMALL | fields)
    assert caught.value.code().name == code
    assert caught.value.details().startswith(f"{argument} ")
    assert list(call(channel, **SMALL).loss) == SMALL_LOSS


def test_a_response_that_would_not_fit_is_refused(channel):
    # The request fits: a sequence without labels takes two bytes, and its loss four.
    fields = problem(np.zeros((1, 1000, 1048)), [[]] * 1000)
    with pytest.raises(grpc.RpcError) as caught:
        call(channel, **fields, grad=True)
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "session" in caught.value.details()
    assert len(call(channel, **fields, grad=True, reduction="REDUCTION_SUM").grad) == 1_048_000


def test_a_call_leaves_nothing_on_the_server(backend):
    with (
        Server("--listen", "127.0.0.1:0", "--backend", backend) as server,
        channel_to(server.address) as channel,
    ):
        assert len(call(channel, **SMALL, grad=True).grad) == 4
        get_info = channel.unary_unary(
            f"/{SERVICE}/GetInfo", GetInfoRequest.SerializeToString, GetInfoResponse.FromString
        )
        assert get_info(GetInfoRequest(), timeout=PATIENCE_SECONDS).server.server_bytes == 0

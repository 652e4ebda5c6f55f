"""Shapes that cost a client nothing to name must cost the server nothing either."""

import pytest

from fuzz.server import Server
from helpers.wire import RawSession
from seqwire.v1.tensor_pb2 import DATA_TYPE_INT32

VAST = [2**31 - 1, 0, 2]
SETUP = {"create_ctc": {"result": 1}}, {"zeros": {"result": 2, "shape": [1]}}


@pytest.mark.parametrize(
    "command",
    [
        {"zeros": {"result": 3, "shape": VAST}},
        {"upload": {"result": 3, "shape": VAST}},
        {"read": {"source": {"literal": {"shape": VAST}}}},
        {"read": {"source": {"handle": 2, "view": {"shape": VAST, "strides": [0, 0, 0]}}}},
        {"get_ctc_workspace": {"ctc": 1, "shape": VAST}},
    ],
    ids=["zeros", "upload", "literal", "view", "workspace"],
)
def test_an_empty_tensor_has_no_vast_axis(server, command):
    with RawSession(server.address) as raw:
        failure = raw.ask(*SETUP, command, {"sync": {}}).failure
    assert failure.expected == "no axis longer than 2**20 in an empty tensor"


def test_a_workspace_query_allocates_nothing_for_a_batch_without_labels(backend):
    """An array for each of these sequences would take 16 GiB."""
    labels = {"literal": {"dtype": DATA_TYPE_INT32, "shape": [1, 0]}}
    query = {"ctc": 1, "shape": [1, 2**31 - 1, 2], "labels": labels}
    with Server(backend) as server, RawSession(server.address) as raw:
        before = server.peak_bytes()
        assert raw.ask(*SETUP, {"get_ctc_workspace": query}).failure.argument == "labels.shape"
        assert server.peak_bytes() - before < 2**28

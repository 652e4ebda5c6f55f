"""A seeded few hundred of the fuzzer's requests, and that they reach what they are meant to."""

import random

import pytest

from fuzz import campaign, cases
from fuzz.calls import NAMES, table_call
from fuzz.script import Script
from helpers.wire import channel_to
from seqwire.v1.compute_pb2 import Command

OPERATIONS = {field.name for field in Command.DESCRIPTOR.oneofs_by_name["operation"].fields}


@pytest.fixture(scope="module")
def tally(backend):
    return campaign.run(range(900), seed=0, backend=backend, small=backend == "cuda")


def test_malformed_requests_do_no_harm(tally):
    assert tally.faults == []
    assert tally.requests == 900
    assert tally.bystander_rounds > 0


def test_damaged_files_do_no_harm(backend):
    count = 150 if backend == "cpu" else 20  # A GPU compiles kernels for each graph.
    tally = campaign.run(range(count), seed=0, backend=backend, use_files=True)
    assert tally.faults == []
    assert count / 5 < tally.refused_requests < tally.requests == count


def test_every_command_is_both_mutated_and_run(tally):
    assert set(+tally.accepted) == OPERATIONS
    assert set(+tally.changed) >= OPERATIONS
    assert tally.refused_requests > tally.requests / 2
    assert tally.changed_and_accepted.total() > tally.changed.total() / 4


def test_every_operation_has_a_valid_seed(server):
    with channel_to(server.address) as channel:
        for key in NAMES:
            table_call(script := Script(random.Random(0), small=True), key)
            assert campaign.send(channel, cases.session(script.commands)) == ("OK", "", {}), key


def test_a_request_follows_from_its_seed_and_number():
    def draw(seed):
        return [cases.draw(seed, number).messages for number in range(50)]

    assert draw(1) == draw(1) != draw(2)

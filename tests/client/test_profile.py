"""What `profile` counts. Times are only held to be there, and to be in proportion."""

import numpy as np
import pytest

from helpers.compare import refused


def test_calls_bytes_and_round_trips(gpu):
    values = np.ones((1024, 1024), np.float32)
    gpu.zeros(1).numpy()
    with gpu.profile() as profile:
        m = gpu.tensor(values)
        for _ in range(3):
            m.scale(2)
        assert m.numpy()[0, 0] == 8
        m[0, 0].item()
    m.scale(2).sum()
    rows, total = profile.operations, profile.total
    assert {name: row.calls for name, row in rows.items() if name != "upload_chunk"} == {
        "upload": 1,
        "scale": 3,
        "read": 2,
    }
    assert (rows["read"].round_trips, total.round_trips) == (2, 2)
    assert rows["upload_chunk"].sent_bytes == pytest.approx(values.nbytes, rel=1e-3)
    assert rows["read"].received_bytes == pytest.approx(values.nbytes, rel=1e-3)
    assert total.sent_bytes == sum(row.sent_bytes for row in rows.values())
    assert all(row.device_seconds > 0 and row.server_seconds > 0 for row in rows.values())


def test_the_table_has_the_longest_operation_first(gpu):
    a, c = gpu.matrix(1500, 1500, "float64"), gpu.matrix(1500, 1500, "float64")
    corner = c[:1, :1].add(1)
    with gpu.profile() as profile:
        corner.add(1)
        for _ in range(5):
            c.add_mat_mat(a, a)
    head, first, second, total = (line.split() for line in str(profile).splitlines())
    assert head[:4] == ["operation", "calls", "device", "ms"]
    assert [first[:2], second[:2], total[:2]] == [
        ["add_mat_mat", "5"],
        ["add", "1"],
        ["total", "6"],
    ]


def test_a_program_is_one_operation(gpu):
    m = gpu.matrix(1, 1)
    with gpu.record() as step:
        m.add(1).set_randn()
    with gpu.profile() as profile:
        step.run()
    assert [(name, row.calls, row.round_trips) for name, row in profile.operations.items()] == [
        ("run_program", 1, 0)
    ]


def test_a_failure_in_the_block_is_raised_and_ends_the_profile(gpu):
    m = gpu.matrix(1, 1)
    with refused("elements[0]"), gpu.profile():
        m.add_to_elements([5])
    with gpu.profile() as profile:
        m.add(1)
    assert list(profile.operations) == ["add"]


def test_profiles_do_not_nest(gpu):
    with gpu.profile() as outer:
        gpu.zeros(1)
        with refused("profile", "FAILED_PRECONDITION"), gpu.profile():
            pass
    assert list(outer.operations) == ["zeros"]

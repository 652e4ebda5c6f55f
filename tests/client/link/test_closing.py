"""The end of a session loses neither a failure nor a reply, and a dead server is noticed."""

import asyncio
import logging
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.processes import PATIENCE_SECONDS, Server, eventually, python
from helpers.proxy import Proxy
from seqwire import aio
from seqwire._link import link


@pytest.fixture(scope="module")
def patient():
    with Server("--listen", "127.0.0.1:0", "--backend", "cpu", "--lease", 3600) as running:
        yield running


def fail_later(gpu):
    seqwire.Embedding(gpu, 2, 2).forward([9])


def test_leaving_the_block_raises_a_queued_failure(server):
    with refused("x[0]"), seqwire.connect(server.address) as gpu:
        fail_later(gpu)
    with pytest.raises(seqwire.SessionLostError, match="closed"):
        gpu.sync()


def test_it_raises_that_of_another_thread_or_of_a_read_that_nobody_took(server):
    with refused("x[0]"), seqwire.connect(server.address) as gpu, ThreadPoolExecutor(1) as thread:
        thread.submit(fail_later, gpu).result()
    with pytest.raises(seqwire.OutOfMemoryError), seqwire.connect(server.address) as gpu:
        assert eventually(gpu.zeros(2**44)[0].fetch().done)


def test_a_failure_that_was_raised_is_not_raised_again(server, caplog):
    with seqwire.connect(server.address) as gpu:
        fail_later(gpu)
        with refused("x[0]"):
            gpu.sync()
    assert not caplog.records


@pytest.mark.parametrize("awaited", [False, True])
def test_asyncio_raises_it_too(server, awaited):
    async def main():
        opening = aio.connect(server.address)
        async with await opening if awaited else opening as gpu:
            fail_later(gpu)

    with refused("x[0]"):
        asyncio.run(main())


def test_close_logs_it(server, caplog):
    gpu = seqwire.connect(server.address)
    fail_later(gpu)
    gpu.close()
    assert "never raised: layer_forward: x[0] is 9" in caplog.text


def test_an_exception_on_its_way_out_does_not_wait(patient, monkeypatch):
    monkeypatch.setattr(link, "CLOSE_SECONDS", 3600)  # So that waiting would be a hang.

    def work():
        with seqwire.connect(proxy.address) as gpu:
            proxy.to_server.clear()
            fail_later(gpu)
            raise KeyError

    with ThreadPoolExecutor(1) as thread, Proxy(patient.address) as proxy:
        assert isinstance(thread.submit(work).exception(PATIENCE_SECONDS), KeyError)


def test_commands_that_were_lost_with_the_server_are_reported_once():
    def lose(gpu):
        own.process.kill()
        gpu.zeros(1)

    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--lease", 0
    with (
        Server(*options) as own,
        pytest.raises(seqwire.SessionLostError),
        seqwire.connect(own.address) as gpu,
    ):
        lose(gpu)
    with Server(*options) as own, seqwire.connect(own.address) as gpu:
        own.process.kill()
        with pytest.raises(seqwire.SessionLostError):
            gpu.sync()


@pytest.mark.parametrize("size", [1, 100_000, 3_000_000])
@pytest.mark.parametrize("end", ["close", "drop"])
def test_a_cut_during_the_close_loses_no_reply(patient, size, end):
    with Proxy(patient.address) as proxy:
        gpu = seqwire.connect(proxy.address)
        tensor = gpu.tensor(values := np.arange(size))
        gpu.sync()
        proxy.to_client.clear()
        proxy.cut_after(proxy.to_client, 4 * size)
        reading, ended = tensor.fetch(), gpu._link._connection.ended
        threading.Timer(0.2, proxy.to_client.set).start()  # By then the server has answered.
        if end == "close":
            gpu.close()
        del gpu, tensor
        assert np.array_equal(reading.result(PATIENCE_SECONDS), values)
        ended.result(PATIENCE_SECONDS)
        assert proxy.cuts == 1


def test_the_first_failed_reconnection_is_logged(patient, caplog):
    with caplog.at_level(logging.WARNING, "seqwire"):
        with Proxy(patient.address) as proxy:
            gpu = seqwire.connect(proxy.address)
            proxy.cut()
            gpu.sync()
            assert not caplog.records
            proxy.refuse()
            assert eventually(lambda: caplog.records)
            gpu.close()
        [record] = caplog.records
    assert proxy.address in record.message
    assert "Trying for 3600 s" in record.message


def test_a_private_server_that_has_exited_is_not_waited_for():
    script = "import seqwire; gpu = seqwire.local('cpu'); print(flush=True); input(); gpu.sync()"
    with python("-c", script, stderr=subprocess.PIPE) as client:
        client.stdout.readline()
        with open(f"/proc/{client.pid}/task/{client.pid}/children") as children:  # noqa: PTH123
            os.kill(int(children.read()), signal.SIGKILL)
        _, stderr = client.communicate("\n", PATIENCE_SECONDS / 2)
    assert "SessionLostError" in stderr

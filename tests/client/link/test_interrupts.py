"""Ctrl-C and cancellation end a client promptly, even when its server does not answer."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import seqwire
from helpers.learner import Learner
from helpers.processes import PATIENCE_SECONDS, Server, eventually, python
from seqwire import aio
from seqwire._link.link import CLOSE_SECONDS

PRELUDE = """
import asyncio, signal, sys
import numpy as np, seqwire
from seqwire import aio
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.

def stop_the_server():
    print(flush=True)
    input()
"""

CLIENTS = {
    "with connect": """
        with seqwire.connect() as gpu:
            stop_the_server()
            gpu.sync()
    """,
    "with profile": """
        with seqwire.connect().profile():
            stop_the_server()
            signal.pause()
    """,
    "with both and a full queue": """
        with seqwire.connect() as gpu, gpu.profile():
            stop_the_server()
            while True:
                gpu.tensor(np.ones(1 << 20))
    """,
    "async with both": """
        async def main():
            async with aio.connect() as gpu, gpu.profile():
                stop_the_server()
                await gpu.sync()
        asyncio.run(main())
    """,
    "async with an open session": """
        async def main():
            async with await aio.connect() as gpu:
                stop_the_server()
                await gpu.sync()
        asyncio.run(main())
    """,
    "await connect": """
        async def main():
            stop_the_server()
            await aio.connect(timeout=600)
        asyncio.run(main())
    """,
    "await close": """
        async def main():
            gpu = await aio.connect()
            stop_the_server()
            await gpu.close()
        asyncio.run(main())
    """,
}


@pytest.fixture(scope="module")
def own_server():
    with Server("--listen", "127.0.0.1:0", "--backend", "cpu") as server:
        yield server


@contextlib.contextmanager
def stopped(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("name", CLIENTS)
def test_ctrl_c_ends_a_client_whose_server_is_stopped(own_server, name):
    script, env = PRELUDE + textwrap.dedent(CLIENTS[name]), {"SEQWIRE_ADDRESS": own_server.address}
    with python("-c", script, env=env, stderr=subprocess.PIPE) as client:
        client.stdout.readline()
        with stopped(own_server):
            print(file=client.stdin, flush=True)
            time.sleep(0.5)  # For it to reach its wait.
            client.send_signal(signal.SIGINT)
            client.wait(0.7 * CLOSE_SECONDS)
        assert client.stderr.read().splitlines()[-1] == "KeyboardInterrupt"


def test_a_session_carries_on_after_an_interrupted_profile(gpu):
    with pytest.raises(KeyboardInterrupt), gpu.profile() as interrupted:
        raise KeyboardInterrupt
    with gpu.profile() as profile:
        gpu.zeros(1)
    assert (list(interrupted.operations), list(profile.operations)) == ([], ["zeros"])


def test_dropping_results_runs_no_python_code_that_could_lose_a_ctrl_c(gpu):
    learner, events = Learner(gpu, 0), []
    results = [*learner.step(), learner.rnn.forward([[[0] * 8]], training=True), learner]
    before = gpu.info().session_bytes
    del learner
    sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_qualname)))
    results.clear()
    sys.setprofile(None)
    assert [name for event, name in events if event == "call"] == []
    assert before > gpu.info().session_bytes == 0


def test_a_session_that_opens_after_its_cancellation_is_closed(own_server):
    opened = []  # Keeps it from being closed merely by being collected.

    def connect():
        opened.append(seqwire.connect(own_server.address, timeout=PATIENCE_SECONDS))
        return opened[0]

    async def give_up():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(aio._session._opener(connect)(), 0.1)

    with stopped(own_server):
        asyncio.run(give_up())
    assert eventually(lambda: opened and opened[0]._link._connection.ended.done())


WAITS = {
    "a read": "gpu.sync()",
    "a future": "gpu.zeros(1).fetch().result()",
    "a full queue": "while True: gpu.tensor(np.ones(1 << 20))",
    "connect": "seqwire.connect(timeout=600)",
    "close": "seqwire._link.link.CLOSE_SECONDS = 600; gpu.close()",
    "a stream": "import seqwire._recognize.recognition as r; r.OPENING_SECONDS = 600; "
    "gpu.recognize('any')",
}


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_is_seen_where_it_does_not_end_a_wait_for_a_lock(own_server, name):
    """As on Windows. `interrupt_main` sends no signal, and so wakes nothing."""
    script = f"""
import _thread, threading
gpu = seqwire.connect()
stop_the_server()
threading.Timer(0.5, _thread.interrupt_main).start()
{WAITS[name]}
"""
    env = {"SEQWIRE_ADDRESS": own_server.address}
    with python("-c", PRELUDE + script, env=env, stderr=subprocess.PIPE) as client:
        client.stdout.readline()
        with stopped(own_server):
            _, stderr = client.communicate("\n", PATIENCE_SECONDS / 4)
    assert stderr.splitlines()[-1] == "KeyboardInterrupt"

"""The forked workers of a DataLoader, whose parent has a session open."""

import textwrap

from helpers.processes import run_python

PRELUDE = """
import contextlib, torch, seqwire, seqwire.torch

def epoch(work):
    return list(torch.utils.data.DataLoader(
        range(2), num_workers=2, collate_fn=lambda items: work(items[0]), timeout=30,
        multiprocessing_context="fork",
    ))
"""


def printed(server, script):
    program = PRELUDE + textwrap.dedent(script)
    done = run_python("-W", "ignore", "-c", program, env={"SEQWIRE_ADDRESS": server.address})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_each_worker_has_its_own_default_session(server):
    script = """
        module, x = seqwire.torch.LSTM(3, 4), torch.ones(2, 3)

        def work(n):
            path, _ = seqwire.torch.forced_align(torch.zeros(1, 1, 3), torch.tensor([[n + 1]]))
            return path.item(), module(x)[0].tolist()

        for _ in range(3):
            paths, outputs = zip(*epoch(work))
            print(paths, torch.allclose(torch.tensor(outputs), module(x)[0]))
    """
    assert printed(server, script) == ["(1, 2) True"] * 3


def test_the_parents_session_survives_whatever_its_workers_do(server):
    script = """
        gpu = seqwire.connect()
        total = gpu.tensor(0)

        def ignore(n):
            return n

        def touch(n):
            try:
                return total.item()
            except seqwire.SessionLostError as error:
                gpu.close()
                return "parent process" in str(error)

        def connect(n):
            with seqwire.connect() as own:
                return own.tensor(n + 5).item()

        for work in [ignore, touch, connect]:
            total += 1
            print(epoch(work), total.item())
    """
    assert printed(server, script) == ["[0, 1] 1", "[True, True] 2", "[5, 6] 3"]


def test_forks_beside_a_busy_session_are_silent_and_none_fails(server):
    script = """
        import os, threading

        gpu, done = seqwire.connect(), threading.Event()
        total, reads = gpu.tensor(0), 0

        def keep_busy():
            global total, reads
            while not done.is_set():
                total += 1
                reads = total.item()

        busy = threading.Thread(target=keep_busy)
        busy.start()
        statuses = set()
        for n in range(150):
            if (child := os.fork()) == 0:
                with seqwire.connect() if n % 10 == 0 else contextlib.nullcontext() as own:
                    wrong = own is not None and own.tensor(n).item() != n
                os._exit(wrong)
            statuses.add(os.waitpid(child, 0)[1])
        done.set()
        busy.join()
        print(statuses, total.item() == reads > 0, "GRPC_ENABLE_FORK_SUPPORT" in os.environ)
    """
    assert printed(server, script) == ["{0} True False"]


def test_a_worker_of_a_worker_has_a_session_too_and_so_does_asyncio(server):
    script = """
        import asyncio, os
        from seqwire import aio

        async def ask(n):
            async with aio.connect() as own:
                return await own.tensor(n).item()

        def nested(n):
            with seqwire.connect() as own:
                if (child := os.fork()) == 0:
                    os._exit(asyncio.run(ask(n + 7)))
                return own.tensor(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).item()

        with seqwire.connect():
            print(epoch(nested))
    """
    assert printed(server, script) == ["[7, 8]"]


def test_a_worker_may_use_grpc_for_itself(server):
    script = """
        import asyncio, os, grpc
        from grpc import insecure_channel

        target = os.environ["SEQWIRE_ADDRESS"], [("grpc.enable_http_proxy", 0)]
        method = "/seqwire.v1.Compute/GetInfo"
        version = seqwire.__version__.encode()

        def call(channel):
            return channel.unary_unary(method)(b"", timeout=20)

        async def call_later():
            async with grpc.aio.insecure_channel(*target) as channel:
                return await call(channel)

        with seqwire.connect():
            print(epoch(lambda _: version in call(grpc.insecure_channel(*target))))
            print(epoch(lambda _: version in call(insecure_channel(*target))))
            print(epoch(lambda _: version in asyncio.run(call_later())))
    """
    assert printed(server, script) == ["[True, True]"] * 3


def test_a_fork_waits_for_another_threads_first_import(server):
    script = """
        import os, signal, sys, threading, time, seqwire

        def slow_import(event, arguments):
            if event == "import" and arguments[0] == "seqwire._matrix.matrix":
                importing.set()
                time.sleep(0.5)

        importing = threading.Event()
        sys.addaudithook(slow_import)
        threading.Thread(target=getattr, args=[seqwire, "Tensor"]).start()
        assert importing.wait(30)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(seqwire.connect().tensor(7).item())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    env = {"SEQWIRE_ADDRESS": server.address}
    assert run_python("-c", textwrap.dedent(script), env=env).stdout == "7\n"

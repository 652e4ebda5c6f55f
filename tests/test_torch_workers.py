"""The forked workers of a DataLoader, whose parent has a session open."""

import textwrap

from processes import run_python

PRELUDE = """
import seqwire, seqwire.torch, torch

def epoch(work):
    return list(torch.utils.data.DataLoader(
        range(2), num_workers=2, collate_fn=lambda items: work(items[0]), timeout=30,
        multiprocessing_context="fork",
    ))
"""


def printed(server, script):
    program = PRELUDE + textwrap.dedent(script)
    done = run_python("-c", program, env={"SEQWIRE_ADDRESS": server.address})
    assert done.returncode == 0, done.stderr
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

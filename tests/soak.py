"""A mixed load on a server that this starts on loopback, with clients ended at random.

It fails if a client has an error, if a bystander's results change, or if the server's memory,
plans and threads are not back at their baseline afterwards.
"""

import argparse
import contextlib
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import seqwire
from helpers.crowd import results_of
from helpers.learner import Learner
from helpers.processes import Server, eventually, python
from helpers.wire import get_info

MOST_HOST_GROWTH_MIB = 64
REST_SECONDS = 7  # Until the server counts nobody as busy, and has given memory back.

# The server answers each line of its input with what it holds. A served model keeps a plan for each
# shape of batch that it has seen, within a bound, so those are dropped first.
CENSUS = """
    import gc, sys, threading
    from seqwire_server.onnx.runner import Runner
    from seqwire_server.sessions import Executor

    def count(executor):
        for each in gc.get_objects():
            if isinstance(each, Runner):
                each.drop_plans()
        gc.collect()
        executor._backend.release_cache()
        kinds = [type(each).__name__ for each in gc.get_objects()]
        pool = sys.modules["cupy"].get_default_memory_pool() if "cupy" in sys.modules else None
        plans = sum(map(kinds.count, ["Plan", "StepGraph", "Routine", "Runner"]))
        print(plans, kinds.count("Session"), kinds.count("Job"), pool.used_bytes() if pool else 0)
        sys.stdout.flush()

    def listen(executor, thread):
        for _ in sys.stdin:
            thread.loop.call_soon_threadsafe(thread.submit, lambda: count(executor))

    def start(self, thread, *arguments, plain=Executor.__init__):
        plain(self, thread, *arguments)
        threading.Thread(target=listen, args=(self, thread), daemon=True).start()

    Executor.__init__ = start
"""


def train(gpu, rng):
    learner = Learner(gpu, 0, frames=int(rng.integers(6, 60)))
    while True:
        yield learner.step()[0].item()


def train_on_the_device(gpu, rng):
    import torch

    from seqwire.torch import device

    place = device(gpu)
    model = torch.nn.TransformerEncoderLayer(32, 2, 64).to(place)
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        loss = model(torch.randn(int(rng.integers(5, 50)), 4, 32).to(place)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def transcribe(gpu, rng):
    model = gpu.model("asr")
    while True:
        samples = rng.standard_normal(int(rng.uniform(0.5, 70) * 16_000), np.float32) / 8
        if rng.random() < 0.3:
            yield model.align(samples, ["a bad cab"], sample_rate=16_000)
        else:
            yield model.transcribe(samples, sample_rate=16_000, hotwords=["cab"][: rng.integers(2)])


def stream(gpu, rng):
    while True:
        with gpu.recognize("live") as live:
            for _ in range(rng.integers(1, 30)):
                live.send(rng.standard_normal((16, 8)))
            yield live.finish()


def run_long_operations(gpu, rng):
    ctc, x = seqwire.Ctc(gpu), gpu.tensor(rng.standard_normal((400, 2, 100), np.float32))
    a = gpu.zeros((300, 300))
    with gpu.record() as program:
        for _ in range(200):
            a @ a
    while True:
        yield program.run()
        yield ctc.decode(x, beam=64)


KINDS = {
    each.__name__: each
    for each in (train, train_on_the_device, transcribe, stream, run_long_operations)
}


def press_again(lost):
    """Python drops an exception in its weak references' callbacks, which each stream has."""
    sys.__unraisablehook__(lost)
    file = lost.exc_traceback and lost.exc_traceback.tb_frame.f_code.co_filename
    if lost.exc_type is KeyboardInterrupt and "weakref" in str(file):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()


def be_a_client(kind, address, seed):
    sys.unraisablehook = press_again
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with contextlib.suppress(KeyboardInterrupt), seqwire.connect(address, timeout=60) as gpu:
        work = KINDS[kind](gpu, np.random.default_rng(int(seed)))
        next(work)
        print("working", flush=True)
        for _ in work:
            pass


def load(address, seconds, seed):
    """Keep a client of each kind at work, and count how they were ended."""
    deadline = time.monotonic() + seconds

    def keep_one(kind):
        rng, endings = random.Random(f"{seed}/{kind}"), Counter()
        while not endings or time.monotonic() < deadline:
            arguments = __file__, "--client", kind, address, rng.getrandbits(32)
            with python(*arguments) as client:
                client.stdout.readline()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    sys.exit(f"a client, {kind}, ended with {client.wait(rng.uniform(0, 8))}")
                client.send_signal(number := rng.choice([signal.SIGKILL, signal.SIGINT]))
                client.wait(60)
            endings[number.name] += 1
        return endings

    expected = results_of(address, 1, 3)
    with ThreadPoolExecutor(len(KINDS)) as pool:
        endings = [pool.submit(keep_one, kind) for kind in KINDS]
        while not all(each.done() for each in endings):
            if any(each.done() and each.exception() for each in endings):
                deadline = 0  # The others end too, and the failure is raised below.
            if results_of(address, 1, 3) != expected:
                sys.exit("the bystander's results changed")
            time.sleep(1)
    return sum((each.result() for each in endings), Counter())


def usage(server):
    def is_empty():
        activity = get_info(server.address).activity
        return not (activity.sessions or activity.streams)

    if not eventually(is_empty):
        sys.exit("sessions or streams are still open")
    for _ in range(2):  # The heap is trimmed at rest, after a session has closed.
        print(file=server.process.stdin, flush=True)
        counts = map(int, server.process.stdout.readline().split())
        seqwire.connect(server.address).close()
        time.sleep(REST_SECONDS)
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    host, threads = (int(re.search(rf"{n}:\s*(\d+)", status)[1]) for n in ("RSS", "Threads"))
    return dict(zip(["plans", "sessions", "jobs", "GPU bytes"], counts, strict=True)) | {
        "counted bytes": get_info(server.address).server.server_bytes,
        "host MiB": host >> 10,
        "threads": threads,
    }


def save_models(folder):
    from helpers.acoustic import Tiny, wav2vec2

    with seqwire.local("cpu") as gpu:
        rnn, head = seqwire.Rnn(gpu, "lstm", 8, 32), seqwire.Linear(gpu, 32, 5)
        seqwire.save(folder / "live", rnn=rnn, head=head)
    return f"--model=asr={Tiny(folder, wav2vec2).folder}", f"--model=live={folder / 'live'}"


def main():
    parser = argparse.ArgumentParser("make soak ARGS=...", description=__doc__)
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--client", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.client:
        return be_a_client(*given.client)
    with tempfile.TemporaryDirectory() as folder:
        options = "--listen", "127.0.0.1:0", "--backend", given.backend, "--lease", 2
        with Server(*options, *save_models(Path(folder)), prelude=CENSUS) as server:
            load(server.address, 12 * given.minutes, 0)  # Fills what is kept for good.
            before = usage(server)
            endings = load(server.address, 60 * given.minutes, 1)
            after = usage(server)
    print("clients ended:", dict(endings))
    for name in before:
        print(f"{name:15}{before[name]:>14,}{after[name]:>14,}")
    before["host MiB"] += MOST_HOST_GROWTH_MIB
    grown = [name for name in before if after[name] > before[name]]
    return sys.exit(f"above the baseline: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()

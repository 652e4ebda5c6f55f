"""Many clients at once, for tests and benchmarks.

As a program it takes an address and a number of clients, sets them to work, prints a line, and
waits to be killed.
"""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import numpy as np

import seqwire
from helpers.learner import Learner


def results_of(address, seed, steps):
    with seqwire.connect(address, timeout=60) as gpu:
        learner = Learner(gpu, seed)
        for _ in range(steps):
            learner.step()[0].item()
        return learner.weights()


def kill_clients(address, processes, clients):
    """Start processes with so many clients each, and kill each once all of them are at work."""
    command = [sys.executable, "-m", __name__, address, str(clients)]
    path = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}

    def kill_one(_):
        with subprocess.Popen(command, env=env, stdin=PIPE, stdout=PIPE) as process:
            line = process.stdout.readline()
            process.kill()
        return line

    with ThreadPoolExecutor(processes) as threads:
        if set(threads.map(kill_one, range(processes))) != {b"working\n"}:
            raise RuntimeError("the clients did not start")


def _work(address, number, working):
    """Train, upload or read, without end."""
    try:
        gpu, array = seqwire.connect(address, timeout=60), np.ones(2**19, np.float32)
        learner, tensor = Learner(gpu, number), gpu.tensor(array)
        work = [learner.step, lambda: gpu.tensor(array), tensor.numpy][number % 3]
        work()
        gpu.sync()
    except BaseException:
        working.abort()
        raise
    working.wait()
    while True:
        work()


if __name__ == "__main__":
    address, count = sys.argv[1], int(sys.argv[2])
    working = threading.Barrier(count + 1)
    for number in range(count):
        threading.Thread(target=_work, args=(address, number, working), daemon=True).start()
    working.wait()
    time.sleep(0.1)
    print("working", flush=True)
    sys.stdin.read()

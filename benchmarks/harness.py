"""Timing and checking, shared by the benchmarks."""

import math
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

import seqwire


def median_ms(work: Callable[[], object], wait: Callable[[], object], repeats: int = 3) -> float:
    """The wall time of one call and the wait for it. A first call warms up."""
    times = []
    wait()
    for _ in range(1 + repeats):
        started = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[1:])


def queued_ms(
    work: Callable[[], object], wait: Callable[[], object], queue_ms: float = 80, rounds: int = 3
) -> float:
    """The wall time of a call, when about `queue_ms` of them come before each wait."""
    calls, times = 1, []
    wait()
    for _ in range(3 + rounds):  # The first three rounds warm up, and find the number of calls.
        started = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        times.append(1e3 * (time.perf_counter() - started) / calls)
        calls = math.ceil(queue_ms / times[-1])
    return statistics.median(times[3:])


def marginal_ms(work: Callable[[], object], wait: Callable[[], object], calls: int) -> float:
    """What a call adds to a queue of them: so many more against one, which leaves the wait out."""
    times = []
    wait()
    for count in (1, 1 + calls):
        started = time.perf_counter()
        for _ in range(count):
            work()
        wait()
        times.append(time.perf_counter() - started)
    return 1e3 * (times[1] - times[0]) / calls


def kernel_ms(work: Callable[[], object], calls: int = 5) -> float:
    """The time of a call's kernels and copies on the GPU, without the gaps between them."""
    work()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
    return sum(event.device_time_total for event in profile.key_averages()) / calls / 1e3


def error(got: seqwire.Tensor | torch.Tensor, truth: torch.Tensor) -> float:
    """The norm of the difference over the norm of the truth. NaN counts as infinite."""
    if isinstance(got, seqwire.Tensor):
        got = torch.from_numpy(got.numpy())
    ratio = (got.detach().to(truth) - truth.detach()).norm() / truth.detach().norm()
    return float(np.nan_to_num(ratio.item(), nan=np.inf, posinf=np.inf))


def require(name: str, found: float, most: float) -> None:
    if not found <= most:
        raise SystemExit(f"{name}: error {found:.1e} is over {most:.0e}, so nothing is timed")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(title: str, *names: str) -> None:
    print(f"\n{title}\n")
    row(*names)
    row(*["---"] * len(names))

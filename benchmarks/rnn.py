"""Recurrent layers, forward and backward: seqwire over TCP, its peers in process."""

import itertools
from collections.abc import Callable

import torch

import seqwire
from harness import header, median_ms, queued_ms, require, row
from peers import MOST_ERROR, Problem
from shapes import SHAPES

# Times faster than the fastest peer. Any other shape must reach 0.95.
TARGETS = {"speech": 4, "long": 4, "ocr": 4, "wide": 3}
FLOAT16_OVER_CUDNN = 1.5  # For every shape.
SPEECH_OVER_PYTORCH = 10  # For the float32 LSTM.
BFLOAT16_OVER_FLOAT16 = 1.15
ERROR_OVER_CUDNN = 2


def run(gpu: seqwire.Session) -> list[str]:
    """Print the table, and return the targets that were missed."""
    header(
        "Recurrent layers, forward and backward, ms",
        *("shape", "cell", "type", "seqwire", "PyTorch", "cuDNN in a graph", "speed-up"),
        *("one call", "bfloat16", "error", "over PyTorch's"),
    )
    cases = itertools.product(SHAPES, ("lstm", "gru"), ("float32", "float16"))
    return [f"{' '.join(case)}: {miss}" for case in cases for miss in measure(gpu, *case)]


def checked(gpu: seqwire.Session, problem: Problem) -> tuple[Callable, list[float]]:
    """seqwire's work, and the error of each of its results."""
    rnn, work = problem.seqwire(gpu)
    errors = problem.errors([*work(), *rnn.gradients().values()])
    require("seqwire", max(errors), MOST_ERROR[problem.dtype])
    return work, errors


def over_pytorch(problem: Problem, errors: list[float]) -> float:
    """The worst ratio, result by result. One that PyTorch overflows in counts as 0."""
    theirs = problem.errors(problem.padded(problem.pytorch()))
    if (problem.shape.batch, problem.dtype) == (1, "float32"):
        # cuDNN then leaves TF32 for IEEE in its recurrence, so only its worst result, which
        # passes through the large products, is of the same precision.
        return max(errors) / max(theirs)
    return max(ours / their for ours, their in zip(errors, theirs, strict=True))


def measure(gpu: seqwire.Session, name: str, cell: str, dtype: str) -> list[str]:
    problem, wait = Problem(cell, SHAPES[name], dtype), torch.cuda.synchronize
    work, errors = checked(gpu, problem)
    ratio = over_pytorch(problem, errors)
    our_ms, one_ms = queued_ms(work, gpu.sync), median_ms(work, gpu.sync, repeats=7)
    pytorch_ms = queued_ms(problem.pytorch, wait)
    cudnn_ms, how = min((queued_ms(peer, wait), how) for how, peer in problem.cudnn())
    brain_ms = 0.0
    if dtype == "float16":
        brain_ms = queued_ms(checked(gpu, Problem(cell, SHAPES[name], "bfloat16"))[0], gpu.sync)

    speedup = min(pytorch_ms, cudnn_ms) / our_ms
    row(
        *(name, cell, dtype, f"{our_ms:.2f}", f"{pytorch_ms:.1f}"),
        f"{cudnn_ms:.2f}" + ("" if how == "standard" else f" ({how})"),
        *(f"{speedup:.1f}", f"{one_ms:.1f}", f"{brain_ms:.2f}" if brain_ms else ""),
        *(f"{max(errors):.1e}", f"{ratio:.2f}"),
    )
    met = {
        "speed": speedup >= TARGETS.get(name, 0.95),
        "error": ratio <= ERROR_OVER_CUDNN,
        "bfloat16": brain_ms <= BFLOAT16_OVER_FLOAT16 * our_ms,
    }
    if dtype == "float16":
        met["speed over cuDNN"] = cudnn_ms >= FLOAT16_OVER_CUDNN * our_ms
    if (name, cell, dtype) == ("speech", "lstm", "float32"):
        met["speed over PyTorch"] = pytorch_ms >= SPEECH_OVER_PYTORCH * our_ms
    return [target for target in met if not met[target]]


def run_scaled(gpu: seqwire.Session) -> list[str]:
    """float16 cannot hold 1e-8, so it takes the large gradient only."""
    header(
        'Errors on "ocr" with a scaled upstream gradient',
        *("cell", "type", "scale", "error", "over PyTorch's"),
    )
    missed = []
    for case in itertools.product(("lstm", "gru"), MOST_ERROR, (1e-8, 1e4)):
        cell, dtype, scale = case
        if (dtype, scale) == ("float16", 1e-8):
            continue
        problem = Problem(cell, SHAPES["ocr"], dtype, scale)
        errors = checked(gpu, problem)[1]
        ratio = over_pytorch(problem, errors)
        row(cell, dtype, f"{scale:.0e}", f"{max(errors):.1e}", f"{ratio:.2f}")
        if ratio > ERROR_OVER_CUDNN:
            missed.append(f"{case}: error")
    return missed

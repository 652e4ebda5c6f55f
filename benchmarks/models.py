"""wav2vec2-base as an ONNX model, from samples on the server to scores. Its weights are random."""

import contextlib
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnxruntime
import torch
import transformers

import seqwire
from harness import error, header, median_ms, queued_ms, require, row

SAMPLES = 160_000  # Ten seconds.
MOST_MS_A_CLIP = {1: 5.0, 32: 0.6}  # By the size of the batch, on an H100.
MOST_SLOWDOWN = 3


@contextlib.contextmanager
def exported() -> Iterator[tuple[torch.nn.Module, Path]]:
    network = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config()).eval()
    names = {"input_names": ["samples"], "output_names": ["logits"]}
    axes = {"samples": {0: "batch", 1: "time"}}
    with tempfile.TemporaryDirectory() as folder:
        path, example = Path(folder, "model.onnx"), (torch.randn(2, 4000),)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(network, example, path, dynamo=False, dynamic_axes=axes, **names)
        yield network, path


def run(gpu: seqwire.Session, device: str = "cuda", samples: int = SAMPLES) -> list[str]:
    header(
        "wav2vec2-base in float16, ms for each ten-second clip",
        *("batch", "seqwire", "PyTorch", "speed-up", "first run, ms", "error", "PyTorch's error"),
    )
    with exported() as (network, path):
        model = seqwire.Model(gpu, path, "float16")
    clips = torch.randn(max(MOST_MS_A_CLIP), samples)
    with torch.no_grad():
        truth = network.to(device)(clips[:2].to(device)).logits
        network.half()
        times = {n: measure(gpu, model, network, clips[:n], truth[:n]) for n in MOST_MS_A_CLIP}
    return [f"wav2vec2, batch {n}: speed" for n, most in MOST_MS_A_CLIP.items() if times[n] > most]


def measure(
    gpu: seqwire.Session,
    model: seqwire.Model,
    network: torch.nn.Module,
    clips: torch.Tensor,
    truth: torch.Tensor,
) -> float:
    ours, theirs = gpu.tensor(clips), clips.to(truth.device, torch.float16)
    started = time.perf_counter()
    model.run(samples=ours)
    gpu.sync()
    first_ms = 1e3 * (time.perf_counter() - started)
    errors = [
        error(each[: len(truth)], truth)
        for each in (model.run(samples=ours)["logits"], network(theirs).logits)
    ]
    require("wav2vec2", errors[0], 1e-2)
    wait = torch.cuda.synchronize if truth.is_cuda else lambda: None
    own_ms = queued_ms(lambda: model.run(samples=ours), gpu.sync) / len(clips)
    peer_ms = queued_ms(lambda: network(theirs), wait) / len(clips)
    times = f"{own_ms:.3f}", f"{peer_ms:.3f}", f"{peer_ms / own_ms:.2f}", f"{first_ms:.0f}"
    row(len(clips), *times, *(f"{each:.1e}" for each in errors))
    return own_ms


def run_cpu(_: seqwire.Session) -> list[str]:
    """Both have the threads of $OPENBLAS_NUM_THREADS, or else one for each core."""
    header("wav2vec2-base on the CPU, ms", "seconds", "seqwire", "onnxruntime", "slowdown")
    with exported() as (_, path), seqwire.local("cpu") as cpu:
        options = onnxruntime.SessionOptions()
        cores = len(os.sched_getaffinity(0))
        options.intra_op_num_threads = int(os.environ.get("OPENBLAS_NUM_THREADS", cores))
        pair = seqwire.Model(cpu, path), onnxruntime.InferenceSession(path, options)
        return [f"{n} s: speed" for n in (2, 10) if measure_cpu(*pair, n) > MOST_SLOWDOWN]


def measure_cpu(model: seqwire.Model, peer: onnxruntime.InferenceSession, seconds: int) -> float:
    inputs = {"samples": torch.randn(1, 16_000 * seconds).numpy()}
    truth = torch.from_numpy(peer.run(None, inputs)[0])
    require("wav2vec2", error(model.run(**inputs)["logits"], truth), 1e-4)
    own_ms = median_ms(lambda: model.run(**inputs)["logits"].numpy(), lambda: None)
    peer_ms = median_ms(lambda: peer.run(None, inputs), lambda: None)
    row(seconds, f"{own_ms:.0f}", f"{peer_ms:.0f}", f"{own_ms / peer_ms:.2f}")
    return own_ms / peer_ms

"""CTC from float32 logits to loss and gradient. To see seqwire's kernels and allocations, the
server's backend also runs in this process."""

import statistics

import numpy as np
import torch
from torch.nn.functional import ctc_loss

import seqwire
from harness import error, header, kernel_ms, queued_ms, require, row
from memory import peak_bytes
from peers import backend
from seqwire._shared.checks import Described
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends import ctc as server_ctc

EACH_SPEEDUP, MEAN_SPEEDUP = 3, 4
MOST_ERROR = 1e-4

# Frames, batch, classes, labels.
SHAPES = [
    (150, 64, 28, 40),
    (150, 64, 5000, 20),
    (800, 32, 29, 200),
    (400, 32, 1024, 80),
    (400, 32, 5000, 80),
    (64, 256, 100, 16),
    (4000, 8, 32, 800),
]
LONGEST = (12000, 2, 32, 2400)  # For its error.


def run(gpu: seqwire.Session) -> list[str]:
    header(
        "CTC, loss and gradient, ms",
        *("frames, batch, classes, labels", "kernels", "the better peer's", "speed-up"),
        *("a copy of x", "over TCP", "PyTorch's wall time", "error", "PyTorch's error"),
    )
    speedups = {shape: measure(gpu, *shape) for shape in SHAPES}
    mean = statistics.geometric_mean(speedups.values())
    print(f"\nGeometric mean of the speed-ups: {mean:.1f}")
    measure(gpu, *LONGEST)
    missed = [f"CTC {shape}: speed" for shape in SHAPES if speedups[shape] < EACH_SPEEDUP]
    return missed + ["CTC: mean speed"] * (mean < MEAN_SPEEDUP)


def targets_of(frames: int, labels: np.ndarray) -> server_ctc.Targets:
    batch, count = labels.shape
    return server_ctc.Targets(np.full(batch, frames), labels.reshape(-1), np.full(batch, count))


def measure(gpu: seqwire.Session, frames: int, batch: int, classes: int, count: int) -> float:
    name = f"{frames}, {batch}, {classes}, {count}"
    x, labels = torch.randn(frames, batch, classes), torch.randint(1, classes, (batch, count))
    ctc, resident, on_device = seqwire.Ctc(gpu), gpu.tensor(x), x.cuda().requires_grad_()
    lengths = [torch.full((batch,), size, dtype=torch.int32) for size in (frames, count)]
    here, targets = backend().from_host(x.numpy()), targets_of(frames, labels.numpy())

    def remote() -> seqwire.Tensor:
        return ctc.loss(resident, labels, reduction="sum").grad

    def local() -> None:
        described = Described(here.shape, "float32")
        work = server_ctc.loss(backend(), CtcSettings(), described, targets, "sum", grad=True)
        work.run(backend(), here)

    def theirs(targets: torch.Tensor, logits: torch.Tensor = on_device) -> torch.Tensor:
        loss = ctc_loss(logits.log_softmax(2), targets, *lengths, reduction="sum")
        return torch.autograd.grad(loss, logits)[0]

    # PyTorch takes its own kernels for the first form of the labels, and cuDNN's for the second.
    forms = labels.cuda(), labels.int().flatten()
    truth = theirs(forms[0], on_device.double())
    our_error, their_error = error(remote(), truth), error(theirs(forms[0]), truth)
    require(name, our_error, MOST_ERROR)
    if peak_bytes(local) > here.nbytes + seqwire.Ctc(gpu, dtype="float32").workspace_size(
        x.shape, labels
    ):
        raise SystemExit(f"{name}: the workspace is larger than its bound")

    peers = [lambda form=form: theirs(form) for form in forms]
    our_ms, their_ms = kernel_ms(local), min(map(kernel_ms, peers))
    their_wall = min(queued_ms(peer, torch.cuda.synchronize) for peer in peers)
    row(
        *(name, f"{our_ms:.3f}", f"{their_ms:.3f}", f"{their_ms / our_ms:.1f}"),
        f"{kernel_ms(on_device.clone):.3f}" if classes >= 1000 else "",
        *(f"{queued_ms(remote, gpu.sync):.2f}", f"{their_wall:.2f}"),
        *(f"{our_error:.1e}", f"{their_error:.1e}"),
    )
    return their_ms / our_ms

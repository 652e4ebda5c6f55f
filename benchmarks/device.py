"""Ordinary models on seqwire's device over TCP, beside the same script on `cuda`.

Each runs in a process of its own, since PyTorch has one accelerator. As a program, it is that
script, and prints its figures as JSON.
"""

import json
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import seqwire
import seqwire.torch
import servers
from harness import header, require, row

ROOT = Path(__file__).resolve().parents[1]

# A batch's shape, and the times faster than `cuda` to be at lengths that repeat and at new ones.
MODELS = {
    "DeepSpeech2": ((32, 80, 800), 5, 5),
    "Crnn": ((64, 32, 512), 1, 1),
    "Wav2Vec2": ((8, 160_000), 0.7, 1),
}
LENGTHS, LABELS = 10, 24
ROUND_TRIP_SECONDS, LEAST_DISTANT_SHARE = 0.02, 0.9


def train(name: str, precision: str, where: str) -> dict[str, float]:
    models = runpy.run_path(str(ROOT / "examples/ctc_models.py"))
    device = (
        torch.device(where) if where == "cuda" else seqwire.torch.device(seqwire.connect(where))
    )
    torch.manual_seed(0)
    model, (*leading, longest) = models[name]().to(device), MODELS[name][0]
    adam = torch.optim.AdamW(model.parameters())
    batches = [
        (
            torch.randn(*leading, length),
            torch.linspace(length, length // 2, leading[0]).long(),
            torch.randint(1, models["CLASSES"], (leading[0], LABELS)),
        )
        for length in range(longest, 0, -(longest // 100))[: 1 + LENGTHS]
    ]

    def loss_of(x: torch.Tensor, lengths: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16"):
            return models["loss"](model, x.to(device), lengths, labels.to(device))

    def step_ms(chosen: list, read_every: int = 1) -> float:
        started = time.perf_counter()
        for number, batch in enumerate(chosen, 1):
            loss = loss_of(*batch)
            adam.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            adam.step()
            if number % read_every == 0:
                loss.item()
        return 1e3 * (time.perf_counter() - started) / len(chosen)

    model.eval()
    figures = {"loss": loss_of(*batches[0]).item()}
    model.train()
    step_ms(batches[:1] * 3)
    figures["new"] = step_ms(batches[1:])
    figures["steady"] = step_ms(batches[1:])
    return figures | {"seldom read": step_ms(batches[1:] * 2, LENGTHS)}


def measured(*arguments: str) -> dict[str, float]:
    return json.loads(subprocess.check_output([sys.executable, __file__, *arguments]))


def run(gpu: seqwire.Session) -> list[str]:
    header(
        "A step on PyTorch's device, ms",
        *(
            "model",
            "precision",
            "seqwire",
            "cuda",
            "speed-up",
            "at new lengths",
            "cuda",
            "speed-up",
        ),
    )
    missed, address = [], gpu._link.address
    for name, (_, *targets) in MODELS.items():
        for precision, tolerance in [("float32", 2e-3), ("bfloat16", 3e-2)]:
            ours, theirs = (measured(name, precision, where) for where in (address, "cuda"))
            require(f"{name}'s loss", abs(ours["loss"] / theirs["loss"] - 1), tolerance)
            cells = np.array([(ours[k], theirs[k], theirs[k] / ours[k]) for k in ("steady", "new")])
            row(name, precision, *(f"{each:.1f}" for each in cells.flat))
            missed += [f"{name} in {precision}"] * bool((cells[:, 2] < targets).any())

    with servers.started(ROOT / "tests/helpers/proxy.py", address, ROUND_TRIP_SECONDS) as proxy:
        near, far = (
            measured("DeepSpeech2", "float32", where)["seldom read"]
            for where in (address, proxy.address)
        )
    print(f"\nAt a round trip of 20 ms, Deep Speech 2 keeps {near / far:.0%} of its rate")
    return missed + ["Deep Speech 2 at a distance"] * (near < LEAST_DISTANT_SHARE * far)


if __name__ == "__main__":
    print(json.dumps(train(*sys.argv[1:])))

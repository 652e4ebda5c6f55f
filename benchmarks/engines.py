"""Both engines, around the lines that `engine="auto"` draws. Each call has new lengths."""

import numpy as np
import torch

import seqwire
from harness import error, header, queued_ms, require, row

FRAMES, INPUTS = 48, 64

# Hidden size, batch, and the other settings of a bidirectional LSTM.
MODELS = [
    (256, 32, {}),
    (512, 2048, {"dtype": "float16"}),
    (1024, 256, {"dtype": "float16"}),
    (1280, 32, {}),
    (1344, 32, {}),
    (128, 32, {"precision": "exact"}),
    (128, 1024, {"precision": "exact"}),
    (256, 32, {"precision": "exact"}),
    (256, 256, {"precision": "exact"}),
    (384, 32, {"precision": "exact"}),
    (256, 32, {"dtype": "float64"}),
    (256, 32, {"proj_size": 64}),
    (1024, 32, {"proj_size": 512, "dtype": "float16"}),
]


def run(gpu: seqwire.Session) -> list[str]:
    header(
        "Engines, forward and backward, ms",
        *("hidden", "batch", "settings", "fused", "its variant", "cudnn", "auto takes"),
    )
    for model in MODELS:
        measure(gpu, *model)
    return []


def measure(gpu: seqwire.Session, hidden: int, batch: int, options: dict) -> None:
    random = np.random.default_rng(0)
    values = random.standard_normal((FRAMES, batch, INPUTS), np.float32)
    x = gpu.tensor(values, options.get("dtype"))
    models, outputs = {}, []
    for engine in ("fused", "cudnn", "auto"):
        gpu.seed(0)
        models[engine] = seqwire.Rnn(
            gpu, "lstm", INPUTS, hidden, bidirectional=True, engine=engine, **options
        )
        outputs.append(models[engine].forward(x).h)
    require("the engines", error(outputs[0], torch.from_numpy(outputs[1].numpy()).double()), 1e-2)

    def train(engine: str) -> None:
        lengths = random.integers(FRAMES // 2, FRAMES + 1, batch)
        forward = models[engine].forward(x, lengths, training=True)
        forward.backward(forward.y)

    fused, cudnn = (queued_ms(lambda e=e: train(e), gpu.sync) for e in ("fused", "cudnn"))
    row(
        *(hidden, batch, ", ".join(f"{name}={value}" for name, value in options.items())),
        *(f"{fused:.1f}", models["fused"].backend_state().variant, f"{cudnn:.1f}"),
        models["auto"].backend_state().engine,
    )

"""Train a small CTC model with DistributedDataParallel, with a server to each rank.

    torchrun --nproc-per-node 2 examples/data_parallel.py gpu-a:50051 gpu-b:50051

The model learns to spell noisy frames that stand for letters. Each rank takes its share of every
batch, so the losses are those of one process that takes it all:

    python examples/data_parallel.py gpu-a:50051
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import seqwire
import seqwire.torch

CLASSES, FEATURES, LETTERS, FRAMES_A_LETTER = 9, 16, 6, 3


class Speller(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn, self.head = nn.LSTM(FEATURES, 32, bidirectional=True), nn.Linear(64, CLASSES)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.rnn(frames)[0])
        return scores.log_softmax(2)


def draw(sounds: torch.Tensor, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Frames, [frames, size, features], and their labels, [size, letters]."""
    labels = torch.randint(1, CLASSES, (size, LETTERS))
    frames = sounds[labels.T].repeat_interleave(FRAMES_A_LETTER, 0)
    return frames + 0.3 * torch.randn_like(frames), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("servers", nargs="+", help="an address for each rank")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=32, help="sequences a step, on all ranks")
    options = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if len(options.servers) != ranks or options.batch % ranks:
        parser.error(f"give {ranks} servers, one for each rank, and a batch that {ranks} divides")

    device = seqwire.torch.device(seqwire.connect(options.servers[rank]))
    torch.manual_seed(0)  # Every rank draws the same batches.
    sounds = torch.randn(CLASSES, FEATURES)
    model: nn.Module = Speller().to(device)
    if ranks > 1:
        dist.init_process_group("gloo")
        model = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)

    share = options.batch // ranks
    frame_counts, label_counts = [LETTERS * FRAMES_A_LETTER] * share, [LETTERS] * share
    for step in range(options.steps):
        frames, labels = draw(sounds, options.batch)
        scores = model(frames[:, rank::ranks].to(device))
        loss = nn.functional.ctc_loss(scores, labels[rank::ranks], frame_counts, label_counts)  # type: ignore[arg-type]
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        mean = loss.detach() / ranks
        if ranks > 1:
            dist.all_reduce(mean)
        if rank == 0:
            print(f"step {step}: loss {mean.item():.6f}", flush=True)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Four kinds of CTC model in plain PyTorch, for the tests and benchmarks of seqwire's device.

Each takes a batch and its lengths, which stay on the CPU and descend. It gives scores
[frames, batch, classes] and their lengths.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

CLASSES = 29


class DeepSpeech2(nn.Module):
    """It takes 80 features a frame, [batch, 80, frames]."""

    def __init__(self, hidden: int = 512, layers: int = 5, channels: int = 32) -> None:
        super().__init__()
        front = []
        for inputs, height, stride in [(1, 41, (2, 2)), (channels, 21, (2, 1))]:
            convolution = nn.Conv2d(inputs, channels, (height, 11), stride, (height // 2, 5))
            front += convolution, nn.BatchNorm2d(channels), nn.Hardtanh(0, 20)
        self.front = nn.Sequential(*front)
        widths = [20 * channels] + [hidden] * (layers - 1)
        self.rnns = nn.ModuleList(nn.GRU(width, hidden, bidirectional=True) for width in widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden) for _ in widths)
        self.head = nn.Linear(hidden, CLASSES)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.front(x.unsqueeze(1)).flatten(1, 2).permute(2, 0, 1), (lengths + 1) // 2
        for rnn, norm in zip(self.rnns, self.norms, strict=True):
            both, _ = pad_packed_sequence(rnn(pack_padded_sequence(x, lengths))[0])
            x = both.unflatten(2, (2, -1)).sum(2)
            x = norm(x.flatten(0, 1)).view(x.shape)
        return self.head(x), lengths


class Crnn(nn.Module):
    """It takes lines of text, [batch, 32, columns]."""

    def __init__(self, channels: int = 64, hidden: int = 256) -> None:
        super().__init__()
        widths = [1, *(channels * factor for factor in (1, 2, 4, 4, 8, 8))]
        pools, front = [2, 2, 1, (2, 1), 1, (2, 1)], []
        for (inputs, outputs), pool in zip(pairwise(widths), pools, strict=True):
            front += nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)
            front += nn.ReLU(inplace=True), nn.MaxPool2d(pool)
        self.front = nn.Sequential(*front)
        self.rnn = nn.LSTM(2 * widths[-1], hidden, num_layers=2, bidirectional=True)
        self.head = nn.Linear(2 * hidden, CLASSES)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        columns = self.front(x.unsqueeze(1)).flatten(1, 2).permute(2, 0, 1)
        return self.head(self.rnn(columns)[0]), lengths // 4


class Wav2Vec2(nn.Module):
    """It takes samples, [batch, samples]. `options` change the base model's configuration."""

    def __init__(self, **options: object) -> None:
        from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

        super().__init__()
        self.model = Wav2Vec2ForCTC(Wav2Vec2Config(layerdrop=0.0, **options))

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.model(x).logits.transpose(0, 1), lengths // 320 - 2


class Conformer(nn.Module):
    """It takes 80 features a frame, [batch, 80, frames]."""

    def __init__(self, width: int = 256, layers: int = 12, dropout: float = 0.1) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(80, width, 3, 2, 1), nn.SiLU(), nn.Conv1d(width, width, 3, 2, 1), nn.SiLU()
        )
        self.blocks = nn.ModuleList(_ConformerBlock(width, dropout) for _ in range(layers))
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.front(x).mT, (lengths + 3) // 4
        padding = torch.arange(x.shape[1], device=x.device) >= lengths.to(x.device).unsqueeze(1)
        for block in self.blocks:
            x = block(x, padding)
        return self.head(x).transpose(0, 1), lengths


class _ConformerBlock(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(5))
        self.first, self.last = (
            nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))
            for _ in range(2)
        )
        self.attention = nn.MultiheadAttention(width, 4, dropout, batch_first=True)
        self.gate = nn.Linear(width, 2 * width)
        self.convolution = nn.Sequential(
            nn.Conv1d(width, width, 31, padding=15, groups=width),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            nn.Conv1d(width, width, 1),
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        x = x + 0.5 * self.dropout(self.first(self.norms[0](x)))
        own = self.norms[1](x)
        x = x + self.dropout(self.attention(own, own, own, padding, need_weights=False)[0])
        gated = functional.glu(self.gate(self.norms[2](x))).masked_fill(padding.unsqueeze(2), 0)
        x = x + self.dropout(self.convolution(gated.mT).mT)
        return self.norms[4](x + 0.5 * self.dropout(self.last(self.norms[3](x))))


def loss(model: nn.Module, x: Tensor, lengths: Tensor, labels: Tensor) -> Tensor:
    """`labels` is [batch, count]. The loss is in at least float32, also under autocast."""
    scores, lengths = model(x, lengths)
    log_probs = scores.to(torch.promote_types(scores.dtype, torch.float32)).log_softmax(2)
    return functional.ctc_loss(
        log_probs, labels, lengths, torch.full_like(lengths, labels.shape[1])
    )

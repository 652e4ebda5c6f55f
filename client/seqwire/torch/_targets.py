"""CTC's arguments as PyTorch takes them: checked, and cut down to what the server needs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

Lengths = torch.Tensor | Sequence[int]


class Batch(NamedTuple):
    """A CTC problem.

    Attributes:
        scores: [frames, batch, columns], log-probabilities.
        labels: [batch, longest], each a column.
        blank: the blank's column.
        classes: [batch, columns], the class that each column stands for.
    """

    scores: torch.Tensor
    labels: torch.Tensor
    input_lengths: torch.Tensor
    label_lengths: torch.Tensor
    blank: int
    classes: torch.Tensor


def prepare(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
) -> Batch:
    """Check a time-major batch. Mistakes raise what they do in PyTorch and torchaudio."""
    if not log_probs.is_floating_point():
        raise NotImplementedError(f"Expected log_probs to be floating, got {log_probs.dtype}")
    if log_probs.dim() != 3 or not log_probs.numel():
        raise RuntimeError(f"Expected log_probs to be 3-D and not empty, got {log_probs.shape}")
    frames, batch, count = log_probs.shape
    if not 0 <= blank < count:
        raise RuntimeError(f"Expected blank to be one of the {count} classes, got {blank}")
    if targets.dim() != 1 and targets.shape[:-1] != (batch,):
        got = str(list(targets.shape))
        raise RuntimeError(f"Expected targets to be 1-D or of size [{batch}, S], got {got}")
    durations = _lengths("input_lengths", input_lengths, batch, frames)
    sizes = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    labels = _padded(targets.long(), sizes, blank, count)

    if labels.shape[1] + 1 >= count:
        classes = torch.arange(count).expand(batch, -1)
        return Batch(log_probs, labels, durations, sizes, blank, classes)
    # A sequence's paths meet only the blank and its own labels, so a column each is all that
    # travels. A label that repeats its neighbour shares that one's column, and stays a repeat.
    classes = torch.cat([labels.new_full((batch, 1), blank), labels], 1)
    columns = (torch.arange(1, classes.shape[1]) * (classes.diff() != 0)).cummax(1).values
    scores = log_probs.gather(2, classes.expand(frames, -1, -1))
    return Batch(scores, columns, durations, sizes, 0, classes)


def _lengths(name: str, given: Lengths, batch: int, most: int) -> torch.Tensor:
    lengths = torch.as_tensor(given).reshape(-1)
    if len(lengths) != batch:
        raise RuntimeError(f"Expected {name} to have the batch's size {batch}, got {len(lengths)}")
    if lengths.is_floating_point():
        raise RuntimeError(f"Expected {name} to be integral, got {lengths.dtype}")
    lengths = lengths.long()
    if len(bad := lengths[(lengths < 0) | (lengths > most)]):
        raise RuntimeError(f"Expected {name} from 0 to {most}, got {int(bad[0])}")
    return lengths


def _padded(targets: torch.Tensor, sizes: torch.Tensor, blank: int, count: int) -> torch.Tensor:
    """Flat or padded labels as [batch, longest], filled up with the blank."""
    real = torch.arange(int(sizes.max())) < sizes[:, None]
    flat = targets if targets.dim() == 1 else targets[:, : real.shape[1]][real]
    if len(flat) != (total := int(sizes.sum())):
        raise RuntimeError(f"Expected {total} targets, the sum of target_lengths, got {len(flat)}")
    if len(bad := flat[(flat < 0) | (flat >= count) | (flat == blank)]):
        expected = f"from 0 to {count - 1} and not the blank, {blank}"
        raise ValueError(f"Expected targets {expected}, got {int(bad[0])}")
    return torch.full(real.shape, blank).masked_scatter(real, flat)

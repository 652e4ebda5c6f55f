import pytest
import torch

import seqwire.torch


@pytest.fixture
def device(gpu, monkeypatch):
    """PyTorch's device, on a fresh session. Convolutions would by default take TF32 on a GPU."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return seqwire.torch.device(gpu)

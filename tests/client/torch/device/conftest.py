import pytest

import seqwire.torch


@pytest.fixture
def device(gpu):
    """PyTorch's device, on a fresh session."""
    return seqwire.torch.device(gpu)

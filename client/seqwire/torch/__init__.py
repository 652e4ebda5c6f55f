"""PyTorch on a seqwire server. It needs the `torch` extra.

`device()` gives a device on which whole models run. The rest are drop-in modules and functions.
With those, tensors and optimisers stay on the client's CPU, so a script changes only its import.
Each name takes `session=`, by default one that all share, with the server at $SEQWIRE_ADDRESS.
"""

from seqwire.torch._ctc import CTCLoss, ctc_loss, forced_align
from seqwire.torch._device import device
from seqwire.torch._rnn import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN", "CTCLoss", "ctc_loss", "device", "forced_align"]

for _name in __all__:  # Pickles record this, and must outlive the private modules' names.
    globals()[_name].__module__ = __name__

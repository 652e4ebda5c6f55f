"""PyTorch's device "seqwire". docs/architecture.md has the path of an operation through it."""

import torch

from seqwire._session.session import Session
from seqwire._shared import checks
from seqwire._shared.typed_commands import CALL_REVISION
from seqwire.torch._device import interrupts
from seqwire.torch._device.state import DEVICE_TYPE, STATE
from seqwire.torch._placement import Placement


def device(session: Session | None = None, *, fallback: str | None = None) -> torch.device:
    """Register PyTorch's device "seqwire", whose tensors live in a session, and return it.

    Args:
        session: by default the one that the device has, or else one with the server at
            $SEQWIRE_ADDRESS. Tensors that were made in another session can no longer be used.
        fallback: "cpu" runs operations that the server lacks on the client, with a warning for
            each kind. By default they raise NotImplementedError.
    """
    from seqwire.torch._device.backend import register  # It takes a moment, and few need it.

    if fallback is not None:
        checks.choice("fallback", fallback, ["cpu"])
    if session is not None or not STATE.is_open:
        session = Placement(session).session
        session._link.require_revision(CALL_REVISION, "PyTorch's device")
        STATE.attach(session)
    STATE.fallback = fallback
    register()
    interrupts.register()
    return torch.device(DEVICE_TYPE, 0)

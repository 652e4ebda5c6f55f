"""What becomes `torch.seqwire`: the functions that PyTorch expects, as in `torch.cuda`."""

import contextlib

import torch

from seqwire._info import Info
from seqwire.errors import SeqwireError
from seqwire.torch._device.failures import translated
from seqwire.torch._device.generator import GENERATOR
from seqwire.torch._device.state import STATE

_initialized = True  # Without this, checkpointing would not save the random state.


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: object) -> None:
    """There is only one."""


def device(device: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def synchronize(device: object = None) -> None:
    """Wait for all that is queued, and raise any failure."""
    try:
        STATE.session.sync()
    except SeqwireError as error:
        raise translated(error) from error


def memory_allocated(device: object = None) -> int:
    """The bytes that the session holds. It waits for the server."""
    return _info().session_bytes


def mem_get_info(device: object = None) -> tuple[int, int]:
    """The bytes that the session could still take, and its quota. It waits for the server."""
    info = _info()
    quota = min(info.limits.session_memory_bytes, info.limits.memory_bytes)
    return max(
        0, min(quota - info.session_bytes, info.limits.memory_bytes - info.server_bytes)
    ), quota


def get_device_name(device: object = None) -> str:
    return _info().device


def empty_cache() -> None:
    """A tensor's memory stops counting against the session as soon as it is dropped."""


def _info() -> Info:
    try:
        return STATE.session.info()
    except SeqwireError as error:
        raise translated(error) from error


def manual_seed(seed: int) -> None:
    GENERATOR.manual_seed(int(seed))


manual_seed_all = manual_seed


def initial_seed() -> int:
    return GENERATOR.seed


def get_rng_state(device: object = None) -> torch.Tensor:
    return GENERATOR.get_state()


def set_rng_state(new_state: torch.Tensor, device: object = None) -> None:
    GENERATOR.set_state(new_state)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    """Seeding needs no server, so a DataLoader's worker may do it."""
    return False

"""What a server tells of itself."""

from dataclasses import dataclass, field, fields

from seqwire._shared.alphabets.alphabet import Alphabet
from seqwire._shared.text_messages import decode_alphabet
from seqwire.v1 import recognize_pb2
from seqwire.v1.compute_pb2 import SessionInfo


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a server accepts. docs/server.md explains each, and what happens beyond it."""

    memory_bytes: int
    session_memory_bytes: int
    max_sessions: int
    max_streams: int
    max_handles: int
    max_rank: int
    max_message_bytes: int
    max_batch_commands: int
    max_queued_bytes: int
    max_queued_messages: int
    max_program_bytes: int
    lease_seconds: float


@dataclass(frozen=True)
class ModelInfo:
    """A served CTC model.

    Attributes:
        input_size: the features in a frame, for a checkpoint. 0 if it takes audio.
        alphabet: what its classes spell. None for a checkpoint without tokens.
        sample_rate: None if it takes features.
        frame_seconds: the time from one frame of its scores to the next.
        live: whether `Session.recognize` can use it.
    """

    input_size: int
    classes: int
    blank: int
    alphabet: Alphabet | None = field(default=None, compare=False)
    sample_rate: int | None = None
    frame_seconds: float = 0.01
    live: bool = True


@dataclass(frozen=True, kw_only=True)
class Info:
    """A server's backend ("cuda" or "cpu"), its device's name and its version, with the bytes
    in tensors, saved forward passes and graphs, of this session and of all.

    Attributes:
        step_graphs: the CUDA graphs of training steps that this session keeps.
        replayed_steps: how many of its steps have run as one.
    """

    backend: str
    device: str
    version: str
    session_bytes: int
    server_bytes: int
    limits: Limits
    models: dict[str, ModelInfo]
    step_graphs: int = 0
    replayed_steps: int = 0


def decode_model(info: recognize_pb2.ModelInfo) -> ModelInfo:
    return ModelInfo(
        info.input_size,
        info.classes,
        info.blank,
        Alphabet._of(decode_alphabet(info.alphabet)) if info.HasField("alphabet") else None,
        info.sample_rate or None,
        info.frame_seconds or ModelInfo.frame_seconds,
        not info.whole_recordings_only,
    )


def decode_info(info: SessionInfo) -> Info:
    server, limits = info.server, info.server.limits
    return Info(
        backend=server.backend,
        device=server.device,
        version=server.version,
        session_bytes=info.session_bytes,
        server_bytes=server.server_bytes,
        limits=Limits(**{each.name: getattr(limits, each.name) for each in fields(Limits)}),
        models={each.name: decode_model(each) for each in server.models},
        step_graphs=info.step_graphs,
        replayed_steps=info.replayed_steps,
    )

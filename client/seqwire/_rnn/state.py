"""What the server keeps to run a recurrent layer."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RnnSlot:
    """A batch shape that the cudnn engine has descriptors for, and the memory that it needs."""

    frames: int
    batch: int
    training: bool
    work_bytes: int
    reserve_bytes: int


@dataclass(frozen=True, kw_only=True)
class RnnBackendState:
    """What the server keeps to run a recurrent layer.

    Attributes:
        engine: that of the last forward pass: "fused", "cudnn", or "numpy" on the CPU backend.
        variant: the fused engine's kernel ("cluster", "grid" or "general"), or cuDNN's algorithm
            ("standard" or "persistent").
        reason: why that engine.
        dtype: the type that it keeps activations in.
        layout: "packed": no engine holds the padding.
        dropout_state: the place in the layer's dropout sequence.
        repacks: how often the parameters were copied into an engine's own form, which takes
            `weight_space_bytes`.
        persistent: cuDNN's persistent algorithm is "unused", "active", or "failed" for good.
        slots: cuDNN's cache of batch shapes, the least recently used first.
        graph_replays: cuDNN's passes that ran as a CUDA graph.
    """

    engine: str
    variant: str
    reason: str
    input_size: int
    hidden_size: int
    proj_size: int
    dtype: str
    bias: str
    layout: str
    dropout_state: int
    repacks: int
    weight_space_bytes: int
    persistent: str
    slots: tuple[RnnSlot, ...]
    slot_hits: int
    slot_misses: int
    slot_evictions: int
    graph_replays: int

"""How a server is to run. docs/server.md explains each option."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from seqwire_server import defaults


@dataclass(frozen=True, kw_only=True)
class Options:
    listen: str = defaults.LISTEN
    backend: str = "auto"
    device: int = defaults.DEVICE
    memory: int | None = None
    session_memory: int | None = None
    max_sessions: int = defaults.MAX_SESSIONS
    models: Mapping[str, Path] = field(default_factory=dict)
    dtype: str = "float32"
    max_streams: int = defaults.MAX_STREAMS
    max_batch: int | None = None
    lease: float = defaults.LEASE_SECONDS
    grace: float = defaults.GRACE_SECONDS
    tokens: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    insecure: bool = False
    metrics: str | None = None

"""How a server is to run. docs/server.md explains each option."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Options:
    listen: str = "127.0.0.1:50051"
    backend: str = "auto"
    device: int = 0
    memory: int | None = None
    session_memory: int | None = None
    max_sessions: int = 1024
    models: Mapping[str, Path] = field(default_factory=dict)
    max_streams: int = 2048
    max_batch: int | None = None
    lease: float = 60.0
    grace: float = 5.0
    tokens: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    insecure: bool = False
    metrics: str | None = None

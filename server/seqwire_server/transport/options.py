"""How a server is to run. docs/server.md explains each option."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Options:
    listen: str = "127.0.0.1:50051"
    backend: str = "auto"
    device: int = 0
    memory: int | None = None
    session_memory: int | None = None
    max_sessions: int = 1024
    lease: float = 60.0
    grace: float = 5.0
    tokens: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    insecure: bool = False
    metrics: str | None = None

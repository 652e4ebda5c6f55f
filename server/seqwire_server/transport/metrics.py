"""What the server counts, and Prometheus's view of it."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from seqwire.errors import UnavailableError
from seqwire_server.sessions import Executor
from seqwire_server.transport.address import split

log = logging.getLogger(__name__)


@dataclass
class Counts:
    """Plain numbers, which cost the event loop less than Prometheus's locked ones."""

    serving: bool = False
    sessions: int = 0
    disconnected_sessions: int = 0
    streams: int = 0
    commands: int = 0
    frames: int = 0
    transcribed_seconds: float = 0.0
    received_bytes: int = 0
    sent_bytes: int = 0
    events: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)


def serve_metrics(address: str, counts: Counts, executor: Executor) -> None:
    """Answer HTTP requests on a thread that lasts as long as the process."""
    import prometheus_client  # A tenth of a second, which most servers need not spend.

    collector: Any = _Collector(counts, executor)
    prometheus_client.REGISTRY.register(collector)
    host, port = split(address)
    try:
        server, _ = prometheus_client.start_http_server(port, host.strip("[]"))
    except OSError as error:
        raise UnavailableError(f"cannot serve metrics on {address}: {error.strerror}") from error
    log.info("serving metrics", extra={"address": f"{host}:{server.server_port}"})


@dataclass(eq=False)
class _Collector:
    counts: Counts
    executor: Executor

    def collect(self) -> Iterator[object]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

        counts, info = self.counts, self.executor.info()
        batches = sum(model.batches for model in self.executor.models.values())
        replays = sum(model.replays for model in self.executor.models.values())
        batches += sum(model.batches for model in self.executor.transcribers.values())
        about = {"version": info.version, "backend": info.backend, "device": info.device}
        yield InfoMetricFamily("seqwire", "The server.", about)
        value: float
        for name, meaning, value in [
            ("serving", "1 while health says SERVING.", counts.serving),
            ("sessions", "Open sessions.", counts.sessions),
            ("disconnected_sessions", "Those that wait to resume.", counts.disconnected_sessions),
            ("streams", "Open live streams.", counts.streams),
            ("memory_bytes", "Tensors and saved passes of all sessions.", info.server_bytes),
            ("memory_limit_bytes", "What all sessions may hold.", info.limits.memory_bytes),
        ]:
            yield GaugeMetricFamily(f"seqwire_{name}", meaning, value)
        for name, meaning, value in [
            ("commands", "Commands begun.", counts.commands),
            ("frames", "Frames that streams have had decoded.", counts.frames),
            ("batches", "The batches that those made.", batches),
            ("graph_batches", "The batches that ran as one CUDA graph.", replays),
            (
                "transcribed_seconds",
                "Of recordings, decoded or aligned.",
                counts.transcribed_seconds,
            ),
            ("received_bytes", "The size of requests.", counts.received_bytes),
            ("sent_bytes", "The size of responses.", counts.sent_bytes),
        ]:
            yield CounterMetricFamily(f"seqwire_{name}", meaning, value)
        for name, meaning, label, values in [
            ("session_events", "What happened to sessions.", "event", counts.events),
            ("refusals", "Calls that were refused.", "reason", counts.refusals),
            ("failures", "Commands that failed.", "code", counts.failures),
        ]:
            family = CounterMetricFamily(f"seqwire_{name}", meaning, labels=[label])
            for key, value in dict(values).items():
                family.add_metric([key], value)
            yield family

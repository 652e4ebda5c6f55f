"""What the server counts, and Prometheus's view of it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from seqwire.errors import OutOfMemoryError, UnavailableError
from seqwire_server.sessions import Executor
from seqwire_server.transport.address import split
from seqwire_server.transport.people import People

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
    on_exhausted: Callable[[str], None] = lambda _: None

    def add_failure(self, code: str, message: str) -> None:
        self.failures[code] += 1
        if code == OutOfMemoryError.code:
            self.on_exhausted(message)


def serve_metrics(address: str, counts: Counts, executor: Executor, people: People) -> None:
    """Answer HTTP requests on a thread that lasts as long as the process."""
    import prometheus_client  # A tenth of a second, which most servers need not spend.

    collector: Any = _Collector(counts, executor, people)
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
    people: People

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
            ("tokens_current", "0 while the tokens file is wrong.", self.people.is_current),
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
        usage = self.people.usage()
        for kind, name, meaning in [
            (GaugeMetricFamily, "memory_bytes", "What a name's sessions hold."),
            (GaugeMetricFamily, "memory_limit_bytes", "What they may hold."),
            (GaugeMetricFamily, "sessions", "A name's open sessions."),
            (GaugeMetricFamily, "max_sessions", "How many it may have."),
            (GaugeMetricFamily, "streams", "A name's live streams and transcriptions."),
            (GaugeMetricFamily, "max_streams", "How many it may have."),
            (GaugeMetricFamily, "weight", "A name's share of a busy device."),
            (CounterMetricFamily, "device_seconds", "How long its work has had the device."),
        ]:
            by_name = kind(f"seqwire_person_{name}", meaning, labels=["name"])
            for row in usage:
                by_name.add_metric([row.name], getattr(row, name))
            yield by_name

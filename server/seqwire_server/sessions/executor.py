"""The backend, its limits, and the sessions and models that use it."""

import gc
import logging
from functools import partial

from seqwire import __version__
from seqwire._shared.checks import MAX_RANK
from seqwire._shared.receipts import MAX_QUEUED_BYTES, MAX_QUEUED_MESSAGES
from seqwire._shared.wire import MAX_BATCH_COMMANDS, MAX_MESSAGE_BYTES, REVISION
from seqwire.v1.compute_pb2 import Limits, ServerInfo
from seqwire.v1.recognize_pb2 import ModelInfo
from seqwire_server.backends import Backend, host, open_backend
from seqwire_server.backends.recognizer import MAX_BATCH_FRAMES, Network, Recognizer
from seqwire_server.model_names import find_model
from seqwire_server.objects.handles import MAX_HANDLES, Handles
from seqwire_server.objects.memory import MAX_PROGRAM_BYTES, Account
from seqwire_server.objects.scope import Scope
from seqwire_server.onnx import Model
from seqwire_server.sessions.person import Person
from seqwire_server.sessions.selftest import self_test
from seqwire_server.sessions.session import Session
from seqwire_server.sessions.streams import Batcher
from seqwire_server.sessions.thread import DeviceThread
from seqwire_server.sessions.transcription import Transcriber
from seqwire_server.sessions.turns import Turns

log = logging.getLogger(__name__)

PROGRAM_SHARE = 8  # All programs together may take one part in so many of the host's memory.


class Executor:
    """Opens and tests the backend, and opens sessions on it. Make it on the device's thread.

    Args:
        chosen: the limits that are the operator's to set. A quota of 0 is the default.
    """

    def __init__(self, thread: DeviceThread, backend: str, device: int, chosen: Limits) -> None:
        self._thread = thread
        self._backend = open_backend(backend, device)
        self._limits = _all_limits(chosen, self._backend)
        self.models: dict[str, Batcher] = {}
        self.graphs: dict[str, Model] = {}  # What sessions can run by name.
        self.transcribers: dict[str, Transcriber] = {}  # Those of `models` too.
        self._memory = Account("the server", self._limits.memory_bytes)
        self._memory.program_limit_bytes = host.available_bytes() // PROGRAM_SHARE
        self_test(self._backend, self.info)
        self.turns = Turns(thread, self._backend, self._memory)
        self._backend.primitives.require = lambda size_bytes: self.turns.payer.require(size_bytes)
        if self._backend.name == "cpu":
            host.refuse_beyond_the_container()
        self._is_metered = False
        if self._limits.session_memory_bytes < self._backend.memory_bytes:
            self._meter()
        gc.freeze()  # Collections need not walk the libraries that are loaded by now.
        # With Python's 700, requests in flight set off collections that take 12% of the server's
        # time at 1,000 live streams, some for 50 ms. With this they take 1%.
        gc.set_threshold(20_000)
        # For single calls without a token. As a new person each, they would always go first.
        self.anonymous = Person("", self._memory)
        self._memory.reclaim = self.turns.release_graphs
        self._backend.when_full(self.turns.release_graphs)

    def info(self) -> ServerInfo:
        return ServerInfo(
            revision=REVISION,
            version=__version__,
            backend=self._backend.name,
            device=self._backend.device,
            server_bytes=self._memory.used_bytes,
            limits=self._limits,
            models=[model.info for model in self.transcribers.values()],
            graphs=[model.info(name) for name, model in self.graphs.items()],
        )

    def serve(self, name: str, network: Network, max_batch: int) -> None:
        """Load a model, set its memory aside, and compile its kernels before any caller waits."""
        slots = self._limits.max_streams
        # Its own account, which is not the server's: `charge` has counted all that it allocates.
        payer = self.turns.payer = Account(f"the model {name}", self._backend.memory_bytes)
        # The graphs' memory stands beside that of a batch that has none yet.
        size_bytes = network.size_bytes(slots, MAX_BATCH_FRAMES * (1 + self._backend.has_graphs))
        charge = self._memory.allocate(size_bytes), self._memory.charge(size_bytes)
        recognizer = Recognizer(self._backend, network, slots)
        recognizer.warm_up(min(max_batch, slots))
        width, classes = network.rnn.input_size, network.head.out_features
        info = ModelInfo(name=name, input_size=width, classes=classes, blank=network.blank)
        on_device = self.turns.for_streams(payer, charge)
        self.models[name] = Batcher(info, recognizer, on_device, max_batch)

    def open_scope(self, model: str) -> Scope:
        """For loading a model that all callers share. What is allocated next counts against it."""
        self.turns.payer = Account(f"the model {model}", self._limits.memory_bytes, self._memory)
        return Scope(self._backend, Handles(), self.turns.payer)

    def open_person(self) -> Person:
        person = Person("", Account("", self._limits.memory_bytes, self._memory))
        person.memory.reclaim = partial(self.turns.release_graphs, person)
        return person

    def limit_memory(self, person: Person, size_bytes: int) -> None:
        person.memory.limit_bytes = min(size_bytes, self._limits.memory_bytes)
        part = person.memory.limit_bytes / self._limits.memory_bytes
        programs = int(part * self._memory.program_limit_bytes)
        person.memory.program_limit_bytes = max(programs, MAX_PROGRAM_BYTES)
        if size_bytes < self._backend.memory_bytes and not self._is_metered:
            self._thread.submit(self._meter)

    def open_account(self, owner: str, person: Person | None = None) -> Account:
        """With a session's quota."""
        parent = person.memory if person else self._memory
        return Account(owner, self._limits.session_memory_bytes, parent)

    def open_session(self, person: Person | None = None) -> Session:
        account = self.open_account("this session", person)
        session = Session(self._backend, account, self.info, partial(find_model, self.graphs))
        session.person = person or session.person
        return session

    def _meter(self) -> None:
        """It costs time at each allocation, so it begins with the first quota."""
        if not self._is_metered:
            self._is_metered = True
            self._backend.meter(lambda size_bytes: self.turns.payer.allocate(size_bytes))


def _all_limits(chosen: Limits, backend: Backend) -> Limits:
    if chosen.memory_bytes > (most := backend.memory_bytes):
        log.warning("--memory is more than there is, and is lowered", extra={"bytes": most})
    memory_bytes = min(chosen.memory_bytes or int(most * backend.default_share) or 1, most)
    return Limits(
        max_message_bytes=MAX_MESSAGE_BYTES,
        max_rank=MAX_RANK,
        memory_bytes=memory_bytes,
        session_memory_bytes=min(chosen.session_memory_bytes or memory_bytes, memory_bytes),
        max_sessions=chosen.max_sessions,
        max_streams=chosen.max_streams,
        max_handles=MAX_HANDLES,
        max_batch_commands=MAX_BATCH_COMMANDS,
        max_queued_bytes=MAX_QUEUED_BYTES,
        max_queued_messages=MAX_QUEUED_MESSAGES,
        max_program_bytes=MAX_PROGRAM_BYTES,
        lease_seconds=chosen.lease_seconds,
    )

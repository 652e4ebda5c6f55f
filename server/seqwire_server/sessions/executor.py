"""The backend, and the sessions' turns on it."""

import asyncio
import gc

from seqwire import __version__
from seqwire._rules.checks import MAX_RANK
from seqwire._wire import MAX_MESSAGE_BYTES, REVISION
from seqwire.v1.compute_pb2 import Limits, ServerInfo
from seqwire_server.backends import open_backend
from seqwire_server.ops import Answer
from seqwire_server.sessions.memory import Account
from seqwire_server.sessions.session import Session
from seqwire_server.sessions.thread import DeviceThread

TURN_SECONDS = 0.002  # After this long, replies go out and the next session in line has its turn.

Turn = asyncio.Future[tuple[list[Answer], bool]]


class Executor:
    """Opens the backend, and runs sessions on it in turns. Make it on the device's thread."""

    def __init__(self, thread: DeviceThread, backend: str, device: int) -> None:
        self._thread = thread
        self._backend = open_backend(backend, device)
        gc.freeze()  # Collections need not walk the libraries that are loaded by now.
        self._memory = Account(self._backend.memory_bytes)

    def info(self) -> ServerInfo:
        return ServerInfo(
            revision=REVISION,
            version=__version__,
            backend=self._backend.name,
            device=self._backend.device,
            server_bytes=self._memory.used_bytes,
            limits=Limits(
                max_message_bytes=MAX_MESSAGE_BYTES,
                max_rank=MAX_RANK,
                memory_bytes=self._memory.limit_bytes,
            ),
        )

    def open_session(self) -> Session:
        return Session(self._backend, self._memory.subaccount(), self.info)

    def close_session(self, session: Session) -> asyncio.Future[None]:
        """Free what the session holds, even if the caller is cancelled meanwhile."""
        return self._thread.submit(lambda: self._close(session))

    def take_turn(self, session: Session) -> Turn:
        """Advance a batch. Return answers, which fit one message, and whether it is done."""
        return self._thread.submit(lambda: session.advance(TURN_SECONDS))

    def _close(self, session: Session) -> None:
        session.close()
        if self._memory.used_bytes == 0:
            self._backend.release_cache()

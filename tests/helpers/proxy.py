"""A TCP proxy that makes loopback look like a distant or broken network, for tests and benchmarks.

As a program it takes a server's HOST:PORT and a round-trip time in seconds, prints its own address,
and serves until its standard input closes.
"""

import contextlib
import queue
import socket
import sys
import threading
import time

PIECE_BYTES = 256 << 10
MAX_PIECES = 256  # On their way in one direction.


class Proxy(contextlib.ExitStack):
    """
    Attributes:
        to_server, to_client: events, set at first. While one is clear, nothing passes that way.
        cuts: how many connections `cut_after` has broken.
    """

    def __init__(self, server, round_trip_seconds=0.0):
        super().__init__()
        host, _, port = server.rpartition(":")
        self._server, self._delay = (host, int(port)), round_trip_seconds / 2
        self._listener = self._own(socket.create_server(("127.0.0.1", 0)))
        self.address = "{}:{}".format(*self._listener.getsockname())
        self.to_server, self.to_client = threading.Event(), threading.Event()
        for gate in (self.to_server, self.to_client):
            gate.set()
            self.callback(gate.set)
        self.cuts, self._fuses, self._connections = 0, {}, []
        self._refusing = False
        _start(self._accept)

    def cut(self):
        """Break every connection now."""
        while self._connections:
            _shut(self._connections.pop(), socket.SHUT_RDWR)

    def refuse(self):
        """Break every connection, now and as soon as it is made."""
        self._refusing = True
        self.cut()

    def mend(self):
        """Take back any `cut_after`."""
        self._fuses.clear()

    def cut_after(self, gate, size):
        """Break them once that many more bytes have passed that way."""
        self._fuses[gate] = size

    def _own(self, connection):
        self.enter_context(connection)
        self.callback(_shut, connection, socket.SHUT_RDWR)
        return connection

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._own(self._listener.accept()[0])
                if self._refusing:
                    _shut(client, socket.SHUT_RDWR)
                    continue
                server = self._own(socket.create_connection(self._server))
                self._connections += client, server
                ways = (client, server, self.to_server), (server, client, self.to_client)
                for source, target, gate in ways:
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line = queue.Queue(MAX_PIECES)
                    _start(self._receive, source, line)
                    _start(self._deliver, line, gate, target)

    def _receive(self, source, line):
        with contextlib.suppress(OSError):
            while data := source.recv(PIECE_BYTES):
                line.put((time.monotonic() + self._delay, data))
        line.put(None)

    def _deliver(self, line, gate, target):
        for due, data in iter(line.get, None):
            time.sleep(max(0, due - time.monotonic()))
            gate.wait()
            with contextlib.suppress(OSError, KeyError):  # `mend` may take the fuse meanwhile.
                room = self._fuses.get(gate) if target in self._connections else None
                target.sendall(data[:room])
                if room is not None and room > len(data):
                    self._fuses[gate] -= len(data)
                elif room is not None:
                    del self._fuses[gate]
                    self.cuts += 1
                    self.cut()
        _shut(target, socket.SHUT_WR)


def _shut(connection, how):
    with contextlib.suppress(OSError):
        connection.shutdown(how)


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


if __name__ == "__main__":
    with Proxy(sys.argv[1], float(sys.argv[2])) as proxy:
        print("listening on", proxy.address, flush=True)
        sys.stdin.read()

"""The shipped nginx configuration, run for real on loopback."""

import contextlib
import os
import re
import socket
import socketserver
import struct
import subprocess
import threading

from processes import ROOT, eventually

# In place of nginx's minute, so that a test need not wait to see the shipped values override them.
TIMEOUTS = "client_body", "client_header", "grpc_read", "grpc_send", "keepalive", "send"
TIMEOUT_SECONDS = 1


class Names(socketserver.BaseRequestHandler):
    """A DNS server to which every name is 127.0.0.1."""

    def handle(self):
        query, connection = self.request
        header = query[:2] + struct.pack(">5H", 0x8180, 1, 1, 0, 0)
        answer = struct.pack(">3HIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1)
        connection.sendto(header + query[12:] + answer, self.client_address)


class Nginx(contextlib.ExitStack):
    """Only addresses, paths and the defaults of timeouts differ from the files for `platform`."""

    def __init__(self, platform, folder, servers):
        super().__init__()
        names = self.enter_context(socketserver.UDPServer(("127.0.0.1", 0), Names))
        threading.Thread(target=names.serve_forever, args=[0.05], daemon=True).start()
        self.callback(names.shutdown)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._place = spare.getsockname()
        self.address = "{}:{}".format(*self._place)
        self._folder = folder

        ports = (server.address.rpartition(":")[2] for server in servers)
        defaults = "".join(f"{name}_timeout {TIMEOUT_SECONDS}s;" for name in TIMEOUTS)
        self._copy("nginx.conf", {"/tmp/": f"{folder}/", "http {": "http {" + defaults})
        self._copy(f"{platform}/listen.conf", {"listen 50051": f"listen {self.address}"})
        resolver = "resolver {}:{}".format(*names.server_address)
        self._copy(
            f"{platform}/servers.conf", {r"resolver \S+": resolver, "50051": lambda _: next(ports)}
        )
        self.start()
        self.callback(self.stop)

    def start(self):
        command = ["nginx", "-e", "stderr", "-c", self._folder / "nginx.conf"]
        if os.geteuid() == 0:  # It would switch to a group "nobody", which Debian lacks.
            command += ["-g", "user root;"]
        self._process = subprocess.Popen(command)
        assert eventually(lambda: self._process.poll() is not None or self._listens())
        assert self._process.poll() is None, "nginx did not start; see the captured stderr"

    def stop(self):
        """This cuts every connection."""
        self._process.terminate()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(self._place) == 0

    def _copy(self, name, changes):
        text = (source := ROOT / "docker" / name).read_text()
        for pattern, replacement in changes.items():
            text, count = re.subn(pattern, replacement, text)
            assert count, f"{name} has no {pattern}"
        (self._folder / source.name).write_text(text)

"""The shipped nginx configuration, run for real on loopback."""

import contextlib
import os
import re
import socket
import socketserver
import struct
import subprocess
import threading

from helpers.processes import ROOT, eventually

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
        self.server.answered.add(query[12:])


class Nginx(contextlib.ExitStack):
    """The files for `platform`, but for addresses, paths, default timeouts and workers."""

    def __init__(self, platform, folder, servers):
        super().__init__()
        names = self.enter_context(socketserver.UDPServer(("127.0.0.1", 0), Names))
        names.answered = set()
        threading.Thread(target=names.serve_forever, args=[0.05], daemon=True).start()
        self.callback(names.shutdown)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.address = "{}:{}".format(*spare.getsockname())
        self._folder = folder

        ports = (server.address.rpartition(":")[2] for server in servers)
        defaults = "".join(f"{name}_timeout {TIMEOUT_SECONDS}s;" for name in TIMEOUTS)
        self._copy(
            "nginx.conf",
            {"/tmp/": f"{folder}/", "http {": "http {" + defaults, "processes 2": "processes 1"},
        )
        self._copy(f"{platform}/listen.conf", {"listen 50051": f"listen {self.address}"})
        resolver = "resolver {}:{}".format(*names.server_address)
        self._copy(
            f"{platform}/servers.conf", {r"resolver \S+": resolver, "50051": lambda _: next(ports)}
        )

        command = ["nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
        if os.geteuid() == 0:  # It would switch to a group "nobody", which Debian lacks.
            command += ["-g", "user root;"]
        process = self.enter_context(subprocess.Popen(command))
        self.callback(process.terminate)
        # Its one worker reads these answers before any request.
        assert eventually(lambda: process.poll() is not None or len(names.answered) == len(servers))
        assert process.poll() is None, "nginx did not start; see the captured stderr"

    def _copy(self, name, changes):
        text = (source := ROOT / "docker" / name).read_text()
        for pattern, replacement in changes.items():
            text, count = re.subn(pattern, replacement, text)
            assert count, f"{name} has no {pattern}"
        (self._folder / source.name).write_text(text)

"""The gRPC server. It moves messages, and knows nothing of what they compute."""

from seqwire_server.transport.options import Options
from seqwire_server.transport.server import serve

__all__ = ["Options", "serve"]

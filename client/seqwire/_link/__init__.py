"""The client's end of a session stream.

`outbox` gathers commands into batches, `pipeline` pairs replies and failures with the `answers`
that callers wait on, `connection` keeps a gRPC stream under both, and `link` is what the rest of
the client sees.
"""

from seqwire._link.link import Handle, Link

__all__ = ["Handle", "Link"]

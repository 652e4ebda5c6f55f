"""seqwire for asyncio: the same API, in which whatever waits for the server is awaited.

Layers, tensors and all other classes are those of `seqwire`. See docs/asyncio.md.
"""

from seqwire._mode import Awaited
from seqwire.aio._recognize import Recognition
from seqwire.aio._session import Session, connect, load, local, save

__all__ = ["Awaited", "Recognition", "Session", "connect", "load", "local", "save"]

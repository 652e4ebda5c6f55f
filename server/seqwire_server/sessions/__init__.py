"""Sessions, what they hold, and the executor that runs their commands on the device."""

from seqwire_server.commands import Answer
from seqwire_server.sessions.executor import Executor
from seqwire_server.sessions.person import Person
from seqwire_server.sessions.polling import until
from seqwire_server.sessions.session import Session
from seqwire_server.sessions.thread import DeviceThread
from seqwire_server.sessions.turns import Turn

__all__ = ["Answer", "DeviceThread", "Executor", "Person", "Session", "Turn", "until"]

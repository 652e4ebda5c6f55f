"""Turns one thread's commands into the commands that record them."""

from collections.abc import Callable

from seqwire._shared import programs
from seqwire.v1.compute_pb2 import Command, Record
from seqwire.v1.optimizer_pb2 import OptimizerStep


class Recorder:
    """
    Attributes:
        optimizers: for each that took a step, by handle: what gives its present settings.
    """

    def __init__(self, program: int) -> None:
        self._program = program
        self._size_bytes = 0
        self.commands = 0
        self.optimizers: dict[int, Callable[[], OptimizerStep]] = {}

    def divert(self, encoded: bytes) -> bytes:
        command = Command.FromString(encoded)
        name = command.WhichOneof("operation")
        if name in ("upload", "upload_chunk"):
            return encoded  # Host values go up at once, and become the program's constants.
        programs.check_recordable(name)
        programs.check_size(self.commands + 1, self._size_bytes + len(encoded))
        self.commands += 1
        self._size_bytes += len(encoded)
        return Command(record=Record(program=self._program, command=command)).SerializeToString()

"""Recorded programs."""

import contextlib
from collections.abc import Iterator

from seqwire._link import Handle, Link
from seqwire._link.recorder import Recorder
from seqwire._shared.checks import invalid, reported_as
from seqwire.v1 import compute_pb2 as pb


class Program:
    """A block of commands that the server keeps. `Session.record` makes one."""

    def __init__(self, link: Link) -> None:
        handle = link.new_handle()
        link.send(pb.Command(create_program=pb.CreateProgram(result=handle.id)))
        self._handle: Handle | None = handle
        self._recorder = Recorder(handle.id)
        self._finished = False

    def __repr__(self) -> str:
        return f"Program(commands={self._recorder.commands}{', closed' * (self._handle is None)})"

    @reported_as("run_program")
    def run(self) -> None:
        """Queue the whole block, with the tensors, weights and optimiser settings of this moment.

        The tensors that the block made then hold this run's results.
        """
        if self._handle is None or not self._finished:
            got = "closed" if self._finished else "not recorded to its end"
            raise invalid("program", got, "one whose block has ended", "FAILED_PRECONDITION")
        settings = [present() for present in self._recorder.optimizers.values()]
        run = pb.RunProgram(program=self._handle.id, optimizer_settings=settings)
        self._handle.link.send(pb.Command(run_program=run))

    def close(self) -> None:
        """Let go of the program, and of all that it has pinned."""
        self._handle = None
        self._recorder.optimizers.clear()


@contextlib.contextmanager
def recording(link: Link) -> Iterator[Program]:
    program, caller = Program(link), link.who()
    recorder = link.recorders[caller] = program._recorder
    try:
        yield program
    except BaseException:
        program.close()
        raise
    finally:
        del link.recorders[caller]
    if program._handle is not None:
        finish = pb.FinishProgram(program=program._handle.id, commands=recorder.commands)
        link.send(pb.Command(finish_program=finish))
    program._finished = True


@contextlib.contextmanager
def unrecorded(link: Link) -> Iterator[None]:
    """Run this thread's commands at once, even within a recorded block."""
    recorder = link.recorders.pop(caller := link.who(), None)
    try:
        yield
    finally:
        if recorder:
            link.recorders[caller] = recorder

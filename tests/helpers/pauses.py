"""A server whose long operations can be held at one of their pauses."""

import contextlib

from helpers.processes import Server, eventually

# While the folder has the file "closed", a job that has paused so many times gets no further,
# though it takes its turns. It says so with the file "waiting".
PAUSES = {"cpu": 30, "cuda": 12}
PRELUDE = """
    import pathlib, time
    from seqwire_server.backends.cpu import primitives
    from seqwire_server.backends.cuda import slicing
    from seqwire_server.sessions import jobs, turns

    gate = pathlib.Path({folder!r})
    turns.SLICE_SECONDS = turns.SHARED_SLICE_SECONDS = -1
    turns.TURN_SECONDS = turns.SHARED_TURN_SECONDS = 600
    primitives._PANEL_WORK = slicing.PANEL_FLOPS = 1 << 20
    slicing.SLICE_SECONDS = 1e-9

    class Job(jobs.Job):
        pauses = 0

    def leave(self, awaited=None, plain=jobs.JobRunner._leave):
        if job := self._job:
            job.pauses += awaited is None
            plain(self, awaited)
            while job.pauses >= {pauses} and (gate / "closed").exists():
                (gate / "waiting").touch()
                time.sleep(0.002)
                plain(self, awaited)

    turns.Job, jobs.JobRunner._leave = Job, leave
"""


class PausingServer(Server):
    def __init__(self, folder, backend, *options):
        prelude, self._folder = PRELUDE.format(folder=str(folder), pauses=PAUSES[backend]), folder
        usual = "--listen", "127.0.0.1:0", "--backend", backend, "--lease", 3600
        super().__init__(*usual, *options, prelude=prelude)

    @contextlib.contextmanager
    def holding(self):
        """It gives what waits until an operation is held."""
        (self._folder / "closed").touch()
        (waiting := self._folder / "waiting").unlink(missing_ok=True)
        try:
            yield lambda: eventually(waiting.exists)
        finally:
            (self._folder / "closed").unlink()

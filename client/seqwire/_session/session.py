"""A session with a server."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

from numpy.typing import DTypeLike

from seqwire._info import Info, decode_info
from seqwire._link import Link
from seqwire._link.program import Program, recording
from seqwire._link.waiting import Steps, finish_now, waits
from seqwire._matrix import Matrix, StructuredMatrix, densify, new_matrix, structured
from seqwire._mode import HasMode, Mode
from seqwire._model.model import Model
from seqwire._profile import Profile, profiling
from seqwire._recognize.recognition import Recognition
from seqwire._recognize.stream import Searcher, search_options
from seqwire._session.operations import Operations
from seqwire._shared import checks
from seqwire._shared.checks import reported_as
from seqwire._tensor.calls import call
from seqwire._tensor.tensor import Tensor, TensorLike, converted
from seqwire._tensor.uploads import resident
from seqwire.v1.compute_pb2 import Command, GetSessionInfo
from seqwire.v1.layer_pb2 import Seed


class Session(HasMode[Mode]):
    """The use of a server's device, from `connect` or `local`. Safe to share between threads.

    Calls queue commands and return. If one fails on the server, the later ones are skipped,
    and the next read or `sync` raises the error; then the session carries on. A broken
    connection is mended unnoticed, within the server's lease.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._ops = Operations(link)

    @property
    def ops(self) -> Operations:
        """Every operation on plain tensors, as a function: `gpu.ops.gelu(x)`.

        Array-likes are taken too. Each returns its result, or a tuple of several, without waiting.
        """
        return self._ops

    def __repr__(self) -> str:
        return f"Session({self._link.address!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """Wait for what is queued and raise its failure, unless an exception is on its way."""
        try:
            if error is None:
                finish_now(self._link.drain())
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._link.close(hurried=error is not None)

    @reported_as("upload")
    def tensor(
        self, array: TensorLike | StructuredMatrix, dtype: DTypeLike | None = None
    ) -> Tensor[Mode]:
        """Copy an array-like, a tensor or a structured matrix into a new, dense tensor, by default
        of the same type.

        By default booleans and small integers become int32, and unsigned 32- and 64-bit ones int64.
        """
        name = None if dtype is None else checks.dtype_name(dtype)
        if isinstance(array, StructuredMatrix):
            return converted(densify(self._link, array), name)
        tensor: Tensor[Mode] = resident(self._link, "array", array, name)
        if tensor is array or self._link.recorder:  # Each run of a program starts from the values.
            return tensor.astype(name or tensor.dtype)
        return tensor

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = "float32") -> Tensor[Mode]:
        result: Tensor[Mode] = call(self._link, "zeros", shape, dtype)[0]
        return result

    @reported_as("matrix")
    def matrix(
        self, rows: int, cols: int, dtype: DTypeLike = "float32", pitched: bool = True
    ) -> Matrix[Mode]:
        """A matrix of zeros, in float32 or float64. If `pitched`, its rows are padded to align."""
        return new_matrix(self._link, rows, cols, dtype, checks.flag("pitched", pitched))

    @reported_as("sparse")
    def sparse(
        self,
        rows: TensorLike | Any,
        cols: TensorLike | None = None,
        values: TensorLike | None = None,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
    ) -> StructuredMatrix:
        """A sparse operand with `values[k]` at `(rows[k], cols[k])`, or from a SciPy matrix as the
        only argument. Values in one cell add up. The type is by default that of the values."""
        return structured.sparse(self._link, rows, cols, values, shape, dtype)

    @reported_as("block_diagonal")
    def block_diagonal(
        self, blocks: Iterable[TensorLike], dtype: DTypeLike | None = None
    ) -> StructuredMatrix:
        """An operand with copies of these matrices along its diagonal. They need not be square."""
        return structured.block_diagonal(self._link, blocks, dtype)

    @reported_as("symmetric")
    def symmetric(self, a: TensorLike, dtype: DTypeLike | None = None) -> StructuredMatrix:
        """A symmetric operand, from a copy of the lower triangle of `a`."""
        return structured.from_lower_triangle(self._link, "symmetric", a, dtype)

    @reported_as("triangular")
    def triangular(self, a: TensorLike, dtype: DTypeLike | None = None) -> StructuredMatrix:
        """A triangular operand, from a copy of the lower triangle of `a`."""
        return structured.from_lower_triangle(self._link, "triangular", a, dtype)

    @reported_as("concatenate")
    def concatenate(self, parts: Iterable[TensorLike], axis: int = 0) -> Tensor[Mode]:
        """Join tensors along an axis. Array-likes take the type of the first tensor among them,
        or else that of the first part."""
        result: Tensor[Mode] = call(self._link, "concatenate", parts, axis)[0]
        return result

    @reported_as("seed")
    def seed(self, n: int) -> None:
        """Make what follows repeatable: new layers' parameters, dropout, and random fills."""
        self._link.send(Command(seed=Seed(seed=checks.integer("n", n, 0, 2**64 - 1))))

    def record(self) -> AbstractContextManager[Program]:
        """Record this thread's commands in a `with` block, and run none of them.

        Host values become constants, and tensors are pinned: refill them with `copy_from` between
        runs. What waits for the server, makes a layer or changes a setting is refused.
        """
        return recording(self._link)

    def profile(self) -> AbstractContextManager[Profile]:
        """Measure each operation of the session during a `with` block, whose end waits."""
        return profiling(self._link)

    @reported_as("model")
    def model(self, name: str) -> Model[Mode]:
        """One of the models that the server has loaded."""
        return Model._served(self._link, name)

    @reported_as("recognize")
    def recognize(
        self,
        model: str,
        *,
        decoder: Searcher | None = None,
        hotwords: Iterable[str] | None = None,
        nbest: int = 1,
    ) -> Recognition:
        """Open a stream to one of the models that the server has loaded.

        With a `text.Decoder`, and the options of its `decode`, each transcript has a `segment`.
        """
        if search := search_options(self._link, decoder, hotwords, nbest):
            finish_now(self._link.drain())  # The stream has a connection of its own.
        return Recognition(self._link, model, search)

    @waits()
    def sync(self) -> Steps[None]:
        """Wait until the device has finished all that was queued, and raise any failure."""
        return self._link.sync()

    @waits()
    def info(self) -> Steps[Info]:
        info = (yield from self._link.ask(Command(get_session_info=GetSessionInfo()))).session_info
        return decode_info(info)

    def close(self) -> None:
        """Free all that the session holds. Reads under way get ten seconds to finish.

        A failure that no read has raised is only logged. `sync`, or leaving `with`, raises it.
        """
        self._link.close()


def link_of(gpu: object, name: str = "gpu") -> Link:
    if not isinstance(gpu, Session):
        raise checks.invalid(name, repr(gpu), "a session, from seqwire.connect or seqwire.local")
    return gpu._link

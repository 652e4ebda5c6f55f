"""Counting the memory that sessions hold."""

import functools
from collections.abc import Callable

from seqwire.errors import OutOfMemoryError
from seqwire_server.backends import host

MAX_PROGRAM_BYTES = 256 << 20  # Of host memory, in a session.


class Account:
    """The memory of the server, of a person, or of a session.

    It is counted twice. Handlers charge for tensors and saved passes, and estimate their scratch.
    A backend that is metered also reports each allocation, whatever it is for. The larger total
    is what counts against the limit.

    Attributes:
        peak_bytes: the most that `require` has allowed for, since this was last reset.
        reclaim: frees what its owner can do without, and returns whether there was any.
    """

    def __init__(self, owner: str, limit_bytes: int, parent: "Account | None" = None) -> None:
        self.limit_bytes = limit_bytes
        self.peak_bytes = 0
        self.owner = owner
        self._parent = parent
        self._charged: _Total = _Total(parent._charged if parent else None)
        self._allocated: _Total = _Total(parent._allocated if parent else None)
        self._programs: _Total = _Total(parent._programs if parent else None)
        self.program_limit_bytes = MAX_PROGRAM_BYTES
        self.reclaim: Callable[[], bool] | None = None
        self.charge = functools.partial(Charge, self._charged)  # Takes a number of bytes.

    @property
    def used_bytes(self) -> int:
        return self._charged.nbytes

    def require(self, nbytes: int, is_charged: bool = False) -> None:
        """Refuse, before anything is allocated, what could not fit. A waiting call's result
        `is_charged` already when it is allocated."""
        own: Account | None = self
        while own is not None:
            room = own.limit_bytes - nbytes
            while (own._charged.nbytes > room and not is_charged) or own._allocated.nbytes > room:
                if not (room >= 0 and own.reclaim and own.reclaim()):
                    raise own._refusal(nbytes, self)
            own = own._parent
        if self._charged.nbytes + nbytes > self.peak_bytes and not is_charged:
            self.peak_bytes = self._charged.nbytes + nbytes

    def require_on_host(self, nbytes: int) -> None:
        """`require`, for what is built on the host, which may have far less room than a GPU."""
        self.require(nbytes)
        if nbytes >> 20 and nbytes > (room := host.available_bytes()):
            raise OutOfMemoryError(
                f"needs {nbytes >> 20:,} MiB of host memory, but the server has {room >> 20:,}"
            )

    def hold(self, nbytes: int) -> "Charge":
        """`require`, and then `charge`."""
        self.require(nbytes)
        return self.charge(nbytes)

    def allocate(self, nbytes: int) -> "Charge":
        self.require(nbytes, is_charged=True)
        return Charge(self._allocated, nbytes)

    def charge_program(self, nbytes: int) -> "Charge":
        account: Account | None = self
        while account is not None:
            if account._programs.nbytes + nbytes > (limit := account.program_limit_bytes):
                message = f"{account.owner}'s programs fill their {limit >> 20:,} MiB. Close some"
                raise OutOfMemoryError(message)
            account = account._parent
        return Charge(self._programs, nbytes)

    def _refusal(self, nbytes: int, asker: "Account") -> OutOfMemoryError:
        used, own = (max(a._charged.nbytes, a._allocated.nbytes) >> 20 for a in (self, asker))
        advice = "Free tensors or use smaller ones"
        if own < used:
            advice = f"Of those, {asker.owner} holds {own:,}. The server's log names the others"
        return OutOfMemoryError(
            f"needs {-(-nbytes >> 20):,} MiB, but {self.owner} holds {used:,} of its "
            f"{self.limit_bytes >> 20:,} MiB. {advice}"
        )


class _Total:
    __slots__ = ("nbytes", "parent")

    def __init__(self, parent: "_Total | None") -> None:
        self.nbytes, self.parent = 0, parent


class Charge:
    """Counts against an account for as long as it exists. Whatever holds memory holds one."""

    __slots__ = ("_nbytes", "_total")

    def __init__(self, total: _Total, nbytes: int) -> None:
        self._total, self._nbytes = total, nbytes
        total.nbytes += nbytes
        while (parent := total.parent) is not None:
            parent.nbytes += nbytes
            total = parent

    def __del__(self) -> None:
        total = self._total
        total.nbytes -= self._nbytes
        while (parent := total.parent) is not None:
            parent.nbytes -= self._nbytes
            total = parent

"""What seqwire raises.

SeqwireError
    InvalidArgumentError    a bad shape, type, label, length, index or handle (also a ValueError)
    UnsupportedError        something that this server or backend does not have
    OutOfMemoryError        the device or the session's quota has no room
    AuthenticationError     the server, or a proxy before it, refused the caller
    UnavailableError        no server could be reached or started
    SessionLostError        the session has ended, and its tensors with it
"""

__all__ = [
    "AuthenticationError",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "SeqwireError",
    "SessionLostError",
    "UnavailableError",
    "UnsupportedError",
]


def _printable(text: str) -> str:
    """Names come from files and from other machines. Escape their line breaks and control codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class SeqwireError(Exception):
    """The base of seqwire's errors. Raised itself for a fault in the server.

    Attributes:
        code: the name of a gRPC status code, such as "INVALID_ARGUMENT".
        operation: what failed, such as "ctc_loss".
        argument: the argument at fault, with a position where there is one: "labels[3][7]".
        got: what came in that argument.
        expected: what would have been accepted.

    All but `code` are empty where they do not apply.
    """

    code = "INTERNAL"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        operation: str = "",
        argument: str = "",
        got: str = "",
        expected: str = "",
    ) -> None:
        self.message = _printable(message)
        super().__init__(self.message)
        self.code = code or self.code
        self.operation = operation
        self.argument = argument
        self.got = _printable(got)
        self.expected = _printable(expected)

    def __str__(self) -> str:
        return f"{_printable(self.operation)}: {self.message}" if self.operation else self.message


class InvalidArgumentError(SeqwireError, ValueError):
    """A bad argument. The code is NOT_FOUND for a handle that does not exist, and
    FAILED_PRECONDITION for a call made at the wrong moment."""

    code = "INVALID_ARGUMENT"


class UnsupportedError(SeqwireError):
    """A valid request that this server or backend cannot serve."""

    code = "UNIMPLEMENTED"


class OutOfMemoryError(SeqwireError):
    """The device or a quota has no room. The session carries on, and freeing makes room."""

    code = "RESOURCE_EXHAUSTED"


class AuthenticationError(SeqwireError):
    """The server, or a proxy before it, refused the caller."""

    code = "UNAUTHENTICATED"


class UnavailableError(SeqwireError):
    """No server could be reached or started. The code is RESOURCE_EXHAUSTED for a full one."""

    code = "UNAVAILABLE"


class SessionLostError(SeqwireError):
    """The session was closed, its lease ran out, or its server stopped. Its tensors are gone."""

    code = "ABORTED"

"""Who may call: TLS, client certificates and bearer tokens."""

import hashlib
import logging
import re
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health

from seqwire._shared.checks import invalid
from seqwire._shared.pem import read_pem
from seqwire._shared.wire import TOKEN_PATTERN
from seqwire.errors import InvalidArgumentError
from seqwire_server.transport.address import is_private
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.options import Options

log = logging.getLogger(__name__)

# Tokens that are valid, but probably not the ones that were meant.
_LIKELY_MISTAKES = {
    r"""^["'`]|["'`]$""": "its quotes are part of the token",
    r"#": "its # and what follows are part of the token; a comment needs a space in front",
    r"[,;:|]|=[^=]": "all of it is one token, with any name or separator in it",
    r"^[\W_]+$": "it has no letters or digits, and is a token all the same",
}


def check_exposure(options: Options) -> None:
    if is_private(options.listen):
        return
    if not (options.tokens or options.tls_client_ca or options.insecure):
        raise InvalidArgumentError(
            f"anyone who can reach {options.listen} could use the device. Give --tokens or "
            "--tls-client-ca, or --insecure to accept that."
        )
    if not options.tls_cert:
        log.warning("without --tls-cert, tokens and tensors cross the network in the clear")


def tls_credentials(options: Options) -> grpc.ServerCredentials | None:
    cert, key, client_ca = options.tls_cert, options.tls_key, options.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise InvalidArgumentError("TLS needs both --tls-cert and --tls-key")
    pair = read_pem("--tls-key", key), read_pem("--tls-cert", cert)
    roots = read_pem("--tls-client-ca", client_ca) if client_ca else None
    try:  # gRPC would say only that it cannot listen.
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trial.load_cert_chain(cert, key, password="")
        if client_ca:
            trial.load_verify_locations(client_ca)
    except ssl.SSLError as error:
        raise InvalidArgumentError(
            f"TLS needs certificates, and the unencrypted key of --tls-cert: {error}"
        ) from None
    return grpc.ssl_server_credentials([pair], roots, require_client_auth=roots is not None)


class TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses a call without a known token before reading its request. Health needs none."""

    def __init__(self, path: Path, counts: Counts) -> None:
        self._digests = {_digest(token) for token in _read_tokens(path)}
        self._counts = counts

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        call = handler_call_details
        header = dict(call.invocation_metadata).get("authorization", "")
        scheme, _, token = str(header).partition(" ")
        known = scheme.lower() == "bearer" and _digest(token) in self._digests
        if known or call.method.startswith(f"/{health.SERVICE_NAME}/"):
            return await continuation(call)

        async def refuse(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
            self._counts.refusals["token"] += 1
            log.warning("call refused", extra={"peer": context.peer(), "method": call.method[:200]})
            why = "the token is not known" if header else "it needs a token"
            if mistake := _likely_mistake(token):
                why += f": {mistake}"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, why)

        return grpc.stream_stream_rpc_method_handler(refuse)


def _digest(token: str) -> bytes:
    """Comparing digests takes a time that says nothing about the tokens."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _likely_mistake(token: str) -> str | None:
    return next((why for form, why in _LIKELY_MISTAKES.items() if re.search(form, token)), None)


def _read_tokens(path: Path) -> list[str]:
    """A message repeats neither a line nor the path, which may be a token given by mistake."""
    try:
        lines = path.read_text("utf-8", "replace").replace("\ufeff", "").splitlines()
    except OSError as error:
        raise invalid("--tokens", f"unreadable ({error.strerror})", "a file's path") from None
    tokens = []
    for number, line in enumerate(lines, 1):
        if token := re.sub(r"(^|\s)#.*", "", line).strip():
            if not re.fullmatch(TOKEN_PATTERN, token):
                expected = "a token of at least 16 ASCII characters, without spaces, in UTF-8"
                raise invalid(f"line {number} of --tokens", "malformed", expected)
            if mistake := _likely_mistake(token):
                log.warning(f"line {number} of --tokens: {mistake}")
            tokens.append(token)
    if not tokens:
        raise invalid("--tokens", "a file without tokens", "one token a line")
    return tokens

"""Whose each token is, as the tokens file changes."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from seqwire.errors import AuthenticationError, InvalidArgumentError, SeqwireError, SessionLostError
from seqwire.v1.compute_pb2 import Usage
from seqwire_server.sessions import Executor, Person
from seqwire_server.transport.tokens import Share, digest, likely_mistake, parse_tokens, read_text

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class Caller:
    """Whoever presents one token. Without tokens there is one for all, with no person.

    Attributes:
        endings: each ends something that the token has open, and takes the reason.
    """

    def __init__(self, person: Person | None = None) -> None:
        self.person = person
        self.endings: dict[object, Callable[[SeqwireError], None]] = {}


class People:
    """It reads the file at once, so that a wrong one stops the server before the device opens.

    Attributes:
        is_current: false while the file is wrong, and an earlier one is still in force.
    """

    def __init__(self, path: Path | None) -> None:
        self.is_current = True
        self._path, self._anyone = path, None if path else Caller()
        self._text = read_text(path) if path else ""
        self._shares = parse_tokens(self._text) if path else []
        self._callers: dict[bytes, Caller] = {}  # By digest.
        self._named: dict[str, Person] = {}
        self._listed: list[Person] = []

    def start(self, executor: Executor) -> None:
        self._executor, self._most = executor, executor.info().limits
        self._apply(self._shares)

    def identify(self, metadata: Iterable[Any] | None) -> Caller:
        if self._anyone:
            return self._anyone
        header = dict(metadata or ()).get("authorization", "")
        scheme, _, token = str(header).partition(" ")
        if scheme.lower() == "bearer" and (caller := self._callers.get(digest(token))):
            return caller
        why = "the token is not known" if header else "it needs a token"
        if mistake := likely_mistake(token):
            why += f": {mistake}"
        raise AuthenticationError(why)

    def usage(self) -> list[Usage]:
        """Of each name. Any thread may ask."""
        rows = {}
        for person in self._listed:
            rows[person.name] = Usage(
                name=person.name,
                memory_bytes=person.memory.used_bytes,
                memory_limit_bytes=person.memory.limit_bytes,
                sessions=person.open["sessions"],
                max_sessions=person.limits["sessions"],
                streams=person.open["streams"],
                max_streams=person.limits["streams"],
                weight=person.weight,
                device_seconds=person.device_seconds,
            )
        return list(rows.values())

    async def watch(self) -> None:
        """A change takes effect once two readings agree, so that none is taken half written."""
        if not (self._path and self._path.is_file()):  # A pipe can be read only once.
            return
        settled = before = self._text, ""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:  # The disk may be slow.
                reading = await asyncio.to_thread(read_text, self._path), ""
            except InvalidArgumentError as error:
                reading = "", str(error)
            if reading == before != settled:
                settled = reading
                await self._reload(*reading)
            before = reading

    async def _reload(self, text: str, fault: str) -> None:
        try:
            if not fault:
                self._apply(await asyncio.to_thread(parse_tokens, text))
                log.info("tokens reloaded", extra={"tokens": len(self._callers)})
        except InvalidArgumentError as error:
            fault = str(error)
        if fault:
            log.error("the earlier tokens stay in force", extra={"reason": fault})
        self.is_current = not fault

    def _apply(self, shares: list[Share]) -> None:
        """A person is known by name, or else by a token: one that is renamed, or that moves to
        another line, keeps what it holds."""
        before, self._callers = self._callers, {}
        kept = {each.name: self._named[each.name] for each in shares if each.name in self._named}
        claimed, listed = set(kept.values()), []
        for share in shares:
            if (person := kept.get(share.name)) is None:
                former = (before[each].person for each in share.digests if each in before)
                person = next((each for each in former if each not in claimed), None)
            claimed.add(person := person or self._executor.open_person())
            listed.append(person)
            self._set_terms(person, share)
            for each in share.digests:
                caller = self._callers[each] = before.pop(each, Caller())
                caller.person = person
        self._named = {s.name: each for s, each in zip(shares, listed, strict=True) if s.is_named}
        for caller in before.values():
            for end in list(caller.endings.values()):
                end(SessionLostError("its token was removed"))
        # A name that was merged into another may still have sessions. A present one hides it.
        gone = [each for each in self._listed if each not in claimed and any(each.open.values())]
        self._listed = gone + listed

    def _set_terms(self, person: Person, share: Share) -> None:
        most = self._most
        person.name, person.weight = share.name, share.weight
        person.memory.owner = f"{share.name}'s share"
        self._executor.limit_memory(person, share.memory or most.memory_bytes)
        for kind, own, limit in [
            ("sessions", share.sessions, most.max_sessions),
            ("streams", share.streams, most.max_streams),
        ]:
            person.limits[kind] = limit if own is None else min(own, limit)

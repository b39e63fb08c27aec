"""Gives each error reply from Redis its code, so that no other module has to read its wording."""

import re

from redis import exceptions
from redis.asyncio.connection import DefaultParser

from shared.errors import OutOfMemoryError, StokerError, StoreError, UnavailableError
from shared.overrides import require_attributes
from shared.store.keys import FORMAT_VERSION

# A reply starts with its code. Two kinds of reply wrap another error, whose code is then the one
# that counts: a refused EXEC, and on Redis 6.2 a command that fails inside a script.
_CODE = re.compile(r"(?:EXECABORT [^:]*: -?|ERR Error running script .*: -)?([A-Z_]*)")
# Inside a script, Redis 6.2 to 8.8 report these failures as a plain ERR, to `redis.pcall` as well.
# Their text is all that there is to go by, so it is mapped here to the code that fits.
_CODES_BY_TEXT = {
    "NOPERM": "user executing the script|ACL failure in script",
    "CLUSTERDOWN": "non local key|slot not served|cluster is down",
    "BUSY": "Script killed",
}
# These codes describe the server's state and not the command, so the command may succeed later.
_OUTAGE_CODES = {
    *("BUSY", "UNKILLABLE", "LOADING", "MISCONF", "NOSCRIPT", "NOPERM", "HALF_COPIED"),
    *("READONLY", "NOREPLICAS", "MASTERDOWN", "TRYAGAIN", "CLUSTERDOWN", "MOVED", "ASK"),
}
_CAUSES_BY_CODE = {
    "READONLY": "it is a replica, not the master",
    "ASK": "the slot of this work is being moved to another shard",
    "TRYAGAIN": "the slot of this work is being moved to another shard",
    "HALF_COPIED": "`stoker copy-to-cluster` has not finished",
    "CLUSTERDOWN": "the Cluster is down, as it is while a shard or a slot has no master",
}


class NewerFormatError(UnavailableError):
    """A newer release of Stoker has written to this Redis."""

    def __init__(self, address: str) -> None:
        message = (
            f"Redis at {address} holds data of a newer format than {FORMAT_VERSION}, "
            "the one that this Stoker reads. Upgrade Stoker."
        )
        super().__init__(message, "newer_format")


class NoPermissionError(UnavailableError):
    """The ACL of Redis's user forbids a command, key or channel."""


class WrongSetupError(exceptions.ConnectionError):
    """--redis does not fit the servers that it names. The message continues "Redis at ADDRESS"."""


class ReplyError(exceptions.ResponseError):
    """An error reply from Redis, with a `code` such as OOM, READONLY or our own NEWER_FORMAT."""

    def __init__(self, reply: str) -> None:
        super().__init__(reply)
        self.reply, self.code = reply, _CODE.findall(reply)[0]
        if self.code == "ERR":
            found = (code for code, text in _CODES_BY_TEXT.items() if re.search(text, reply))
            self.code = next(found, "ERR")

    def __str__(self) -> str:
        """Only the reply. In a pipeline, redis-py adds the command, prompt and all, to `args`."""
        return self.reply


def translated(error: exceptions.RedisError | OSError, address: str) -> StokerError:
    """`UnavailableError` for an outage, and `StoreError` for any other failure of a command."""
    code = error.code if isinstance(error, ReplyError) else None
    cause = _CAUSES_BY_CODE.get(code or "") or str(error).rstrip(".") or "it does not answer"
    if code == "OOM":
        return OutOfMemoryError()
    if code == "NEWER_FORMAT":
        return NewerFormatError(address)
    if isinstance(error, WrongSetupError):
        return UnavailableError(f"Redis at {address} {error}")
    if (
        isinstance(error, exceptions.ResponseError | exceptions.DataError)
        and code not in _OUTAGE_CODES
    ):
        return StoreError(cause)
    kind = NoPermissionError if code == "NOPERM" else UnavailableError
    return kind(f"Redis at {address} is unavailable: {cause}. Try again shortly.")


class Parser(DefaultParser):  # type: ignore[misc, valid-type]
    """redis-py's own parser drops some codes, and has no exception type for the others."""

    @classmethod
    def parse_error(cls, reply: str) -> Exception:
        error, coded = super().parse_error(reply), ReplyError(reply)
        # redis-py acts on these itself: it reconnects, or sends AUTH in its older form.
        own = exceptions.ConnectionError | exceptions.AuthenticationWrongNumberOfArgsError
        return error if isinstance(error, own) else coded


require_attributes(DefaultParser, "parse_error")

"""Runs the coroutine of a command, with the logging and the process limits that a server needs."""

import gc
import logging
import resource
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from shared import logs
from shared.errors import FatalError, UnavailableError
from shared.settings import ServiceSettings


def run_async(role: str, settings: ServiceSettings, work: Coroutine[Any, Any, None]) -> None:
    """Run `work` on uvloop until it ends. `role` names the process in its log lines."""
    import uvloop

    logs.configure(role, settings.log_level, as_json=settings.log_format == "json")
    # Every running job and every subscriber has a socket, and the usual soft limit is 1,024 files.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # By default the garbage collector keeps rescanning modules and short-lived token events.
    gc.freeze()
    gc.set_threshold(10_000)
    try:
        uvloop.run(work)
    except (ExceptionGroup, FatalError, UnavailableError) as failure:
        fatal = _first_fatal_error(failure)
        if fatal and settings.log_format == "json":
            logging.critical("%s", fatal)
            sys.exit(1)
        raise fatal or failure from None


def _first_fatal_error(error: BaseException) -> FatalError | None:
    """The error to show as one line. A Redis outage is fatal to a command that cannot wait."""
    if isinstance(error, ExceptionGroup):
        return next(filter(None, map(_first_fatal_error, error.exceptions)), None)
    return FatalError(str(error)) if isinstance(error, FatalError | UnavailableError) else None

"""Passes load failures between the workers that one command started on GPUs of one kind."""

import hashlib
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from worker.swapping.failures import Failure

log = logging.getLogger(__name__)

# The command sets this for its workers. The folder has a file for each model that has failed.
FOLDER_VARIABLE = "_STOKER_LOAD_FAILURES"
_FAILURE = TypeAdapter(Failure)


class SharedFailures:
    """Reads and writes the shared folder. A worker that was started alone has no such folder."""

    def __init__(self, models: Iterable[str]) -> None:
        folder = os.environ.get(FOLDER_VARIABLE)
        self._paths = {
            model: Path(folder, hashlib.sha256(os.fsencode(model)).hexdigest())
            for model in models
            if folder
        }

    def read(self) -> dict[str, Failure]:
        failures = {}
        for model, path in self._paths.items():
            with suppress(FileNotFoundError):
                failures[model] = _FAILURE.validate_json(path.read_bytes())
        return failures

    def write(self, model: str, failure: Failure) -> None:
        if not (path := self._paths.get(model)):
            return
        temporary = path.with_suffix(f".{os.getpid()}")
        try:
            temporary.write_bytes(_FAILURE.dump_json(failure))
            temporary.replace(path)
        except OSError as error:
            log.warning("The other workers cannot be told that %s failed: %s", model, error)

    def remove(self, model: str) -> None:
        if path := self._paths.get(model):
            path.unlink(missing_ok=True)

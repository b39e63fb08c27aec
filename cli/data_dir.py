"""The folders in --data-dir."""

import tempfile
from pathlib import Path

from shared.errors import FatalError


def writable_folder(data_dir: Path, name: str, mode: int = 0o777) -> Path:
    """Create the folder if it is missing. Raises FatalError if no file can be written in it."""
    folder = data_dir / name
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FatalError(f"--data-dir: cannot write to {folder}: {error.strerror}.") from error
    return folder

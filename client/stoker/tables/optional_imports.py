"""Names the optional dependencies for Parquet and Excel when one is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from stoker.errors import ClientError


@contextmanager
def needs_files_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ClientError(
            f"Parquet and Excel files need `{error.name}`, which is not installed. "
            "Run `pip install pyarrow python-calamine XlsxWriter`, or install "
            "vllm-stoker-client with its extra `files`."
        ) from error

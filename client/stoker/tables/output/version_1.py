"""Recognizes a run in a journal of version 1, which the first release wrote.

That version had one hash in place of each `Fingerprint`, and none of the journal's optional fields
but `batch_id`.
"""

from contextlib import closing
from itertools import zip_longest

from pydantic_core import from_json

from stoker.connection import Connection
from stoker.errors import ApiError
from stoker.streams import FileLines
from stoker.tables.options import TableOptions
from stoker.tables.output.fingerprint import Fingerprint, json_sha256
from stoker.tables.requests.schema import AnswerSchema
from stoker.tables.spools import RequestSpool
from stoker.wire.batch import Batch

# In the order in which that version hashed them.
_HASHED_OPTIONS = ("template", "system", "model", "max_tokens", "param", "image", "endpoint")
# A run with any other flag cannot be one of that version.
_POSSIBLE_FLAGS = {
    f"--{name}".replace("_", "-") for name in (*_HASHED_OPTIONS, "schema", "keep_braces")
}


def possible_hashes(
    fingerprint: Fingerprint, options: TableOptions, schema: AnswerSchema | None
) -> list[str]:
    """Return the hashes that a version 1 journal could hold for this run.

    That version guessed encodings, so its hash may lack the --encoding that the file needs today.
    """
    if not fingerprint.flags.keys() <= _POSSIBLE_FLAGS:
        return []
    response_format = schema and schema.response_format
    given = options.model_dump(include={*_HASHED_OPTIONS, "encoding"}, exclude_defaults=True)
    variants = (
        {name: given[name] for name in names if name in given}
        for names in (_HASHED_OPTIONS, (*_HASHED_OPTIONS, "encoding"))
    )
    return [json_sha256([fingerprint.source, flags, response_format]) for flags in variants]


def has_same_requests(connection: Connection, batch: Batch, upload: RequestSpool) -> bool:
    """Compare this run's requests, row by row, with those of a batch that version 1 started.

    Hashes cannot be compared: that version changed a cell's line breaks to line feeds, sent every
    duplicate, and differed in which rows it rejected.
    """
    has_common_row = False
    sent_lines = connection.follow(FileLines(batch.input_file_id))
    try:
        with closing(upload.lines()) as lines:
            for ours, sent in zip_longest(lines, sent_lines):
                if ours is None or sent is None:
                    return False
                if ours and sent:
                    if _with_line_feeds(ours) != _with_line_feeds(sent):
                        return False
                    has_common_row = True
    except ApiError as error:
        if error.code != "file_not_found":
            raise
    return has_common_row


def _with_line_feeds(line: bytes) -> object:
    """Parse a request, with each CRLF and CR in its strings turned into LF."""
    return from_json(line.replace(rb"\r\n", rb"\n").replace(rb"\r", rb"\n"))

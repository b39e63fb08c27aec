"""Splits an upload into parts of whole lines, in constant memory and within the size limits."""

import asyncio
import codecs
import json
import zlib
from collections.abc import AsyncIterator

from fastapi import Request

from api.http.body import read_limited
from shared.errors import StokerError, invalid
from shared.settings import ApiSettings

ByteStream = AsyncIterator[bytes]

# The size of a part. Reading any line reads its whole part, so parts should be small, but Redis
# stores the name of every part, so they should be few.
PART_BYTES = 2 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def read_upload(request: Request, settings: ApiSettings, form_bytes: int = 0) -> ByteStream:
    """The body of an upload. `form_bytes` allows for a multipart form's other fields."""
    if request.headers.get("content-encoding", "gzip").lower() not in ("gzip", "identity"):
        raise StokerError(415, "unsupported_encoding", "The only `Content-Encoding` is gzip.")
    error = _file_too_large(settings)
    return read_limited(request, settings.max_file + form_bytes, error, settings.upload_timeout)


async def as_utf8(stream: ByteStream) -> ByteStream:
    """Convert an upload to UTF-8. The upload may be gzipped, and in UTF-16 or UTF-32."""
    head, stream = await _peek(stream)
    if head.startswith(_GZIP_MAGIC):
        head, stream = await _peek(_gunzip(stream))
    if not (encoding := json.detect_encoding(head[:4])).startswith("utf-8"):
        stream = _transcode(stream, encoding)
    async for chunk in stream:
        yield chunk


async def split_into_parts(
    stream: ByteStream, settings: ApiSettings
) -> AsyncIterator[tuple[bytes, int]]:
    """Yield each part with the number of its last line. Raises a 413 past a size limit."""
    buffer = bytearray()
    size = lines = partial_line = 0  # `partial_line` counts the bytes after the last newline.
    is_blank = True
    async for chunk in stream:
        # A line inside one piece of --max-line bytes cannot be too long, so only the line that
        # continues from the previous piece is checked.
        for start in range(0, len(chunk), settings.max_line):
            piece = chunk[start : start + settings.max_line]
            newline = piece.find(b"\n")
            if partial_line + (len(piece) if newline < 0 else newline) > settings.max_line:
                problem = f"Line {lines + 1:,} is over the limit of {settings.max_line:,} bytes"
                raise _too_large(problem, "Put one request on each line", "--max-line")
            carried = partial_line if newline < 0 else 0
            partial_line = len(piece) - piece.rfind(b"\n") - 1 + carried
            lines += piece.count(b"\n")
        if (size := size + len(chunk)) > settings.max_file:
            raise _file_too_large(settings)
        if lines + bool(partial_line) > settings.max_lines:
            problem = f"The file is over the limit of {settings.max_lines:,} lines"
            raise _too_large(problem, "Split it", "--max-lines")
        is_blank = is_blank and not chunk.strip(codecs.BOM_UTF8 + b" \t\r\n")
        buffer += chunk
        if (part_size := len(buffer) - partial_line) >= PART_BYTES:
            yield bytes(memoryview(buffer)[:part_size]), lines
            del buffer[:part_size]
    if is_blank:
        raise invalid("The file is empty. It needs one request on each line.", "file")
    if buffer:
        yield bytes(buffer), lines + bool(partial_line)


def _file_too_large(settings: ApiSettings) -> StokerError:
    problem = f"The file is over the limit of {settings.max_file:,} bytes"
    return _too_large(problem, "Split it", "--max-file")


def _too_large(problem: str, remedy: str, flag: str) -> StokerError:
    return StokerError(413, "file_too_large", f"{problem}. {remedy}, or raise the API's {flag}.")


async def _peek(stream: ByteStream) -> tuple[bytes, ByteStream]:
    """Return at least the first four bytes, and a stream that still starts with those bytes."""
    head = b""
    while len(head) < 4 and (chunk := await anext(stream, None)) is not None:
        head += chunk

    async def replay() -> ByteStream:
        yield head
        async for chunk in stream:
            yield chunk

    return head, replay()


async def _gunzip(stream: ByteStream) -> ByteStream:
    member = zlib.decompressobj(wbits=31)
    async for chunk in stream:
        while chunk:
            if member.eof:  # Concatenated gzip files are one valid gzip file.
                member = zlib.decompressobj(wbits=31)
            try:
                yield member.decompress(chunk, max_length=PART_BYTES // 8)
            except zlib.error as error:
                raise invalid(f"The gzip data is damaged ({error}).", "file") from error
            chunk = member.unused_data if member.eof else member.unconsumed_tail
            await asyncio.sleep(0)  # Let other requests run: a chunk can expand a thousandfold.
    if not member.eof:
        raise invalid("The gzip data is cut off. Send the whole file again.", "file")


async def _transcode(stream: ByteStream, encoding: str) -> ByteStream:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        async for chunk in stream:
            yield decoder.decode(chunk).encode()
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise invalid("The file is not text, or is cut off. Save it as UTF-8.", "file") from error

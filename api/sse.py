"""Server-sent events, written so that proxies pass them on and careless readers get them whole."""

from fastapi.responses import StreamingResponse
from starlette.responses import ContentStream

KEEP_ALIVE = b": keep-alive\n\n"
EMPTY_COMMENT = b":\n\n"

_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
# JSON may hold these raw, but many clients, httpx among them, would split the line there.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def response(frames: ContentStream) -> StreamingResponse:
    return StreamingResponse(frames, media_type="text/event-stream", headers=_UNBUFFERED)


def data(json: bytes) -> bytes:
    for raw, escaped in () if json.isascii() else _LINE_BREAKS:
        json = json.replace(raw, escaped)
    return b"data: %b\n\n" % json

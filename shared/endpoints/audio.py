"""/v1/audio/transcriptions and /v1/audio/translations."""

import io
import wave
from base64 import b64decode, b64encode
from typing import ClassVar

from shared import Json
from shared.endpoints.adapter import MALFORMED, UNFINISHED, Adapter
from shared.endpoints.choices import PROBE_TOKENS, has_valid_delta
from shared.errors import invalid_field
from stoker.wire.requests import TOKENS_PER_MEDIA_PART


def _silence() -> str:
    """A WAV file of a tenth of a second, as base64."""
    with wave.open(file := io.BytesIO(), "wb") as recording:
        recording.setparams((1, 2, 16_000, 0, "NONE", ""))
        recording.writeframes(bytes(3_200))
    return b64encode(file.getvalue()).decode()


class TranscriptionsAdapter(Adapter):
    example: ClassVar = {"file": "UklGRg==", "language": "en"}
    probe: ClassVar = {"file": _silence(), "language": "en", "max_completion_tokens": PROBE_TOKENS}
    file_field = "file"
    can_stream = True
    takes_cache_salt = False

    def check_request(self, body: Json, field_prefix: str) -> None:
        file = body.get("file")
        try:
            is_valid = isinstance(file, str) and bool(decode_file(file))
        except ValueError:
            is_valid = False
        if not is_valid:
            problem = "must be an audio file that is not empty. In JSON, send the file as base64."
            raise invalid_field(f"{field_prefix}file", problem)

    def estimate_prompt_tokens(self, body: Json) -> int:
        return TOKENS_PER_MEDIA_PART

    def check_response(self, body: Json, response: Json) -> str | None:
        if "choices" in response:  # They remain only if a stream had no finish reason.
            return UNFINISHED
        return None if isinstance(response.get("text"), str) else MALFORMED

    def may_hide_abort(self, response: Json) -> bool:
        """A transcription has no finish reason, so an abort looks like a success."""
        return True

    def with_stream_usage(self, body: Json, *, in_every_chunk: bool) -> Json:
        return body | {"stream_include_usage": True}

    def asks_for_stream_usage(self, body: Json) -> bool:
        return bool(body.get("stream_include_usage"))

    def is_valid_chunk_choice(self, choice: Json) -> bool:
        return has_valid_delta(choice)

    def as_unstreamed(self, merged_chunks: Json) -> Json:
        match merged_chunks["choices"]:
            case [{"finish_reason": str(), "delta": delta}]:
                return {"text": delta.get("content") or "", "usage": merged_chunks.get("usage")}
        return merged_chunks


class TranslationsAdapter(TranscriptionsAdapter):
    """Like a transcription, but the text is in English."""


def decode_file(encoded: str) -> bytes:
    """Decode base64, which may have line breaks or be a data URL. Raises ValueError."""
    digits = encoded.partition(";base64,")[2] if encoded.startswith("data:") else encoded
    return b64decode("".join(digits.split()), validate=True)

"""Turns the API's responses into replies or errors, and decides what is tried again. No I/O."""

import time

import httpx
from pydantic import ValidationError

from stoker.calls import Call, Reply
from stoker.errors import ApiError, ApiUnreachableError, ClientError
from stoker.messages import option
from stoker.safe_text import without_secrets
from stoker.wire.error import ErrorReply

# Enough for an API or its Redis to restart.
RETRY_SECONDS = 60.0
PAUSE_SECONDS = 0.5

# What a request or a stream can fail with. `RetryPolicy.pause_after` takes any of these.
FAILURES = (httpx.TransportError, ApiError, ApiUnreachableError)


class RetryPolicy:
    def __init__(self, url: str, retry_seconds: float) -> None:
        self.address = without_secrets(url)
        self._retry_seconds = retry_seconds
        self._has_answered = False

    def reply(self, call: Call[Reply], response: httpx.Response) -> Reply:
        try:
            reply = call.reply.model_validate_json(response.content)
        except ValidationError:
            raise self.error(response) from None
        self._has_answered = True
        return reply

    def error(self, response: httpx.Response) -> ClientError:
        try:
            error = ErrorReply.model_validate_json(response.content).error
        except ValidationError:
            status = response.status_code
            return ApiUnreachableError(
                f"{self.address} is not Stoker (HTTP {status}). Check {option('url')}."
            )
        if error.code == "missing_api_key":  # The API's own message is about headers.
            error.message = (
                f"This API needs a key. Set STOKER_API_KEY, or give {option('api_key', 'KEY')}. "
                "`stoker keys create NAME` makes a key."
            )
        return ApiError(response.status_code, error)

    def record_stream_data(self) -> None:
        """Record that the API has answered, so that a later outage is waited for."""
        self._has_answered = True

    def deadline(self) -> float:
        """The time until which a failure that begins now is retried."""
        return time.monotonic() + self._retry_seconds

    def pause_after(self, failure: Exception | None, deadline: float) -> float:
        """Return the seconds to wait before the next try, or raise if there is to be none.

        A `failure` of None is a stream that ended early. An API that has never answered is not
        waited for, since the URL is then more likely wrong.
        """
        was_not_sent = isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout | ClientError)
        if isinstance(failure, ApiError):
            is_temporary = failure.status == httpx.codes.SERVICE_UNAVAILABLE
        else:
            is_temporary = self._has_answered or not was_not_sent
        if is_temporary and time.monotonic() < deadline:
            return PAUSE_SECONDS
        if isinstance(failure, ApiError) or (
            isinstance(failure, ClientError) and not self._has_answered
        ):
            raise failure
        if self._has_answered:
            raise ApiUnreachableError(
                f"Lost the connection to the API at {self.address}."
            ) from None
        raise ApiUnreachableError(
            f"No API answers at {self.address}. Start one with `stoker up`, or set {option('url')}."
        ) from None

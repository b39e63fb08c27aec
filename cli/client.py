"""The API, for the commands that are its clients."""

import time
from collections.abc import Iterator
from typing import TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from shared.errors import ErrorReply, FatalError
from shared.events import Done, Event
from shared.fleet import FleetStatus
from shared.jobs import Job, Json
from shared.logs import without_secrets
from shared.settings import ClientSettings

Model = TypeVar("Model", bound=BaseModel)

# A stream has a keep-alive every ten seconds.
TIMEOUT = 30.0
# Seconds for which a lost stream is sought again, enough for an API to restart.
PATIENCE = 60.0

_EVENT = TypeAdapter[Event](Event)


class Client:
    def __init__(self, settings: ClientSettings) -> None:
        self._address = without_secrets(settings.url)
        self._http = httpx.Client(
            base_url=settings.url,
            headers={"Authorization": f"Bearer {settings.api_key}"} if settings.api_key else {},
            timeout=TIMEOUT,
            trust_env=urlsplit(settings.url).hostname not in ("127.0.0.1", "::1", "localhost"),
        )

    def submit(self, submission: Json) -> Job:
        return self._call(Job, "POST", "/v1/jobs", to_json(submission))

    def cancel(self, job_id: str) -> Job:
        return self._call(Job, "POST", f"/v1/jobs/{quote(job_id, safe='')}/cancel")

    def status(self) -> FleetStatus:
        return self._call(FleetStatus, "GET", "/v1/status")

    def follow(self, job_id: str) -> Iterator[Event]:
        """A job's events up to `done`, across lost connections."""
        after, heard_at = 0, time.monotonic()
        while time.monotonic() - heard_at < PATIENCE:
            try:
                with self._http.stream("GET", f"/v1/jobs/{job_id}/events?after={after}") as reply:
                    if reply.is_client_error:
                        raise self._refusal(reply)
                    for line in reply.iter_lines() if reply.is_success else ():
                        heard_at = time.monotonic()
                        if line.startswith("data:"):
                            yield (event := _EVENT.validate_json(line[5:]))
                            if isinstance(event, Done):
                                return
                            after = event.seq
            except httpx.TransportError:
                pass  # Sought again below.
            time.sleep(0.5)
        raise FatalError(f"Lost the API at {self._address}. The job, {job_id}, goes on.")

    def _call(self, shape: type[Model], method: str, path: str, body: bytes = b"") -> Model:
        headers = {"Content-Type": "application/json"}
        try:
            reply = self._http.request(method, path, content=body, headers=headers)
            return shape.model_validate_json(reply.content)
        except ValidationError:
            raise self._refusal(reply) from None
        except httpx.TransportError as error:
            raise FatalError(
                f"No API answers at {self._address}. Start one with `stoker up`, or set --url."
            ) from error

    def _refusal(self, reply: httpx.Response) -> FatalError:
        try:
            return FatalError(ErrorReply.model_validate_json(reply.read()).error.message)
        except ValidationError:
            status = reply.status_code
            return FatalError(f"{self._address} answered {status}, and not as Stoker. Check --url.")

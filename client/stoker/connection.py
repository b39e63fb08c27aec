"""Sends calls and follows streams over HTTP, through outages of the API."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx

from stoker.calls import TIMEOUT_SECONDS, Call, Reply
from stoker.retries import FAILURES, RetryPolicy
from stoker.settings import ClientSettings
from stoker.streams import Item, Stream


class Connection:
    def __init__(self, settings: ClientSettings, retry_seconds: float) -> None:
        self.settings = settings
        self._policy = RetryPolicy(settings.url, retry_seconds)
        self._http = httpx.Client(**_client_options(settings))
        self._is_interrupted = False
        self._stream_socket: socket.socket | None = None

    def close(self) -> None:
        self._http.close()

    def interrupt(self) -> None:
        """From another thread, make the current and every later call raise CancelledError."""
        self._is_interrupted = True
        if self._stream_socket:
            with suppress(OSError):  # The stream has ended.
                self._stream_socket.shutdown(socket.SHUT_RDWR)

    def send(self, call: Call[Reply]) -> Reply:
        deadline = None
        while not self._is_interrupted:
            try:
                return self._policy.reply(call, self._http.send(_request(self._http, call)))
            except FAILURES as failure:
                deadline = deadline or self._policy.deadline()
                time.sleep(self._policy.pause_after(failure, deadline))
        raise asyncio.CancelledError

    def follow(self, stream: Stream[Item]) -> Iterator[Item]:
        deadline = None
        while not self._is_interrupted:
            failure = None
            try:
                with self._http.stream("GET", stream.open()) as response:
                    network_stream = response.extensions["network_stream"]
                    self._stream_socket = network_stream.get_extra_info("socket")
                    if response.status_code == httpx.codes.NO_CONTENT:
                        return
                    if not response.is_success:
                        response.read()
                        raise self._policy.error(response)
                    for chunk in response.iter_bytes():
                        self._policy.record_stream_data()
                        deadline = None
                        yield from stream.feed(chunk)
                if stream.is_complete(self.send(stream.check) if stream.check else None):
                    return
            except FAILURES as error:
                failure = error
            deadline = deadline or self._policy.deadline()
            time.sleep(self._policy.pause_after(failure, deadline))
        raise asyncio.CancelledError


class AsyncConnection:
    def __init__(self, settings: ClientSettings, retry_seconds: float) -> None:
        self._policy = RetryPolicy(settings.url, retry_seconds)
        self._http = httpx.AsyncClient(**_client_options(settings))

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, call: Call[Reply]) -> Reply:
        deadline = None
        while True:
            try:
                return self._policy.reply(call, await self._http.send(_request(self._http, call)))
            except FAILURES as failure:
                deadline = deadline or self._policy.deadline()
                await asyncio.sleep(self._policy.pause_after(failure, deadline))

    async def follow(self, stream: Stream[Item]) -> AsyncIterator[Item]:
        deadline = None
        while True:
            failure = None
            try:
                async with self._http.stream("GET", stream.open()) as response:
                    if response.status_code == httpx.codes.NO_CONTENT:
                        return
                    if not response.is_success:
                        await response.aread()
                        raise self._policy.error(response)
                    async for chunk in response.aiter_bytes():
                        self._policy.record_stream_data()
                        deadline = None
                        for item in stream.feed(chunk):
                            yield item
                if stream.is_complete(await self.send(stream.check) if stream.check else None):
                    return
            except FAILURES as error:
                failure = error
            deadline = deadline or self._policy.deadline()
            await asyncio.sleep(self._policy.pause_after(failure, deadline))


def _client_options(settings: ClientSettings) -> dict[str, Any]:
    return {
        "base_url": settings.url,
        "headers": {"Authorization": f"Bearer {settings.api_key}"} if settings.api_key else {},
        "timeout": TIMEOUT_SECONDS,
        # Each stream and each wait holds a connection, so httpx's limit of 100 would block them.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
        # A proxy in the environment is not meant for this machine's own API.
        "trust_env": urlsplit(settings.url).hostname not in ("127.0.0.1", "::1", "localhost"),
    }


def _request(http: httpx.Client | httpx.AsyncClient, call: Call[Any]) -> httpx.Request:
    if not isinstance(call.content, bytes):
        call.content.seek(0)
    return http.build_request(
        call.method,
        call.path,
        params=call.query or None,
        headers=call.headers | ({"X-Stoker-Try": str(next(call.tries))} if call.tries else {}),
        content=call.content,
        timeout=httpx.Timeout(call.timeout, connect=TIMEOUT_SECONDS),
    )

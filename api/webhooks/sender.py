"""Delivers webhooks. Each attempt is its own task, so a slow receiver delays no other."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Self

import aiohttp

from api.auth import ssrf
from api.auth.api_keys import ApiKeyCache
from api.auth.ssrf import SsrfGuard
from api.runpod.responses import as_runpod_job
from api.webhooks import payloads
from shared.errors import StoreError, UnavailableError
from shared.store import Store
from shared.store.webhooks import DeliveryAttempt

log = logging.getLogger(__name__)

# Seconds that a receiver has to answer: the minimum that Standard Webhooks recommends.
TIMEOUT = 15.0
# Seconds after which another API may retry an attempt whose result was never recorded.
LEASE = TIMEOUT + 5


@dataclass(frozen=True, slots=True)
class _Failure:
    cause: str  # Users see this, so it never quotes the receiver's response or the URL.
    is_final: bool = False


@dataclass
class WebhookSender:
    _store: Store
    _api_keys: ApiKeyCache
    _http: aiohttp.ClientSession
    _tasks: asyncio.TaskGroup
    _in_flight: set[DeliveryAttempt] = field(default_factory=set)
    due: asyncio.Event = field(default_factory=asyncio.Event)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, store: Store, api_keys: ApiKeyCache, guard: SsrfGuard
    ) -> AsyncIterator[Self]:
        # Connections are closed after use, so that idle ones to many receivers cannot pile up. The
        # resolver is asynchronous, since a dead name server would block the thread pool that
        # connections to Redis also need.
        connector = aiohttp.TCPConnector(
            limit=0,
            force_close=True,
            resolver=aiohttp.AsyncResolver(),
            socket_factory=guard.open_socket,
        )
        async with (
            aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as http,
            asyncio.TaskGroup() as tasks,
        ):
            sender = cls(store, api_keys, http, tasks)
            with store.webhooks.on_due(sender.due.set):
                yield sender

    async def send_due(self) -> None:
        """Lease the webhooks that are due, and start an attempt for each."""
        for delivery in await self._store.webhooks.take(self._in_flight, LEASE):
            if delivery not in self._in_flight:  # A Redis failover can lose a running lease.
                self._in_flight.add(delivery)
                self._tasks.create_task(self._attempt(delivery))

    async def _attempt(self, delivery: DeliveryAttempt) -> None:
        """If the result cannot be recorded, the webhook is due again when its lease expires."""
        try:
            failure = await self._post(delivery)
            is_done = failure is None or failure.is_final
            delay = None if is_done else payloads.retry_delay(delivery, time.time())
            await self._store.webhooks.settle(delivery, failure.cause if failure else None, delay)
        except UnavailableError:
            pass  # The other maintenance tasks log the outage.
        except StoreError as error:
            log.warning("The webhook of %s is postponed. %s", delivery.id, error)
        self._in_flight.remove(delivery)
        self.due.set()

    async def _post(self, delivery: DeliveryAttempt) -> _Failure | None:
        secret = await self._api_keys.webhook_secret(delivery.owner)
        runpod_body = await self._runpod_body(delivery)
        body, headers = payloads.build_request(delivery, secret, time.time(), runpod_body)
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                self._http.post(
                    delivery.url, data=body, headers=headers, allow_redirects=False
                ) as response,
            ):
                return _failure_for_status(response.status)
        except TimeoutError:
            return _Failure(f"The receiver did not answer in {TIMEOUT:g} s.")
        except aiohttp.ClientConnectorDNSError:
            return _Failure("The receiver's host name was not found.")
        except aiohttp.ClientSSLError:
            return _Failure("The receiver has an untrusted certificate, or does not speak TLS.")
        except aiohttp.ClientConnectorError as error:
            if isinstance(error.os_error, ssrf.RefusedAddressError):
                return _Failure(ssrf.REFUSED_MESSAGE, is_final=True)
            return _Failure("The connection to the receiver failed.")
        except ValueError:
            return _Failure("The URL is not valid.", is_final=True)
        except (aiohttp.ClientError, OSError):
            return _Failure("The receiver closed the connection, or did not answer in HTTP.")
        except Exception:  # Otherwise one webhook could crash each API that retries it.
            log.exception("The webhook of %s could not be sent.", delivery.id)
            return _Failure("Stoker failed to send the webhook. See the API's log.")

    async def _runpod_body(self, delivery: DeliveryAttempt) -> bytes | None:
        """The job in RunPod's format, if the job came through RunPod's routes and can be read."""
        try:
            job = await self._store.jobs.find(delivery.id) if delivery.is_runpod else None
            return as_runpod_job(job).model_dump_json().encode() if job else None
        except (ValueError, LookupError):
            log.warning("%s is damaged, so its webhook only names the job.", delivery.id)
            return None


def _failure_for_status(status: int) -> _Failure | None:
    if 200 <= status < 300:
        return None
    if 300 <= status < 400:
        return _Failure(f"The receiver answered {status}, and redirects are not followed.")
    return _Failure(f"The receiver answered {status}.", is_final=status == 410)

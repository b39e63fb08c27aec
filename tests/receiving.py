"""How the tests receive webhooks."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.driving import until

SECRET = "whsec_" + "c2VjcmV0" * 4
LOOPBACK = {"allow_webhook_network": ["127.0.0.1"], "webhook_secret": SECRET}


class Receiver:
    async def start(self, stack, *statuses):
        """Answers with these in turn, and then with 200."""
        self.statuses, self.got, self.is_awake = list(statuses), [], asyncio.Event()
        self.is_awake.set()
        (app := web.Application()).router.add_route("*", "/{path}", self._receive)
        self.url = str((await stack.enter_async_context(TestServer(app))).make_url("/hook"))
        self.address = self.url.split("/")[2]
        stack.callback(self.is_awake.set)
        return self

    async def _receive(self, request):
        self.got.append((await request.read(), dict(request.headers)))
        await self.is_awake.wait()
        status = self.statuses.pop(0) if self.statuses else 200
        return web.Response(status=status, headers={"Location": "/elsewhere"})


async def settled(api, thing):
    async def delivery():
        kind = "jobs" if thing["object"] == "job" else "batches"
        webhook = (await api.get(f"/v1/{kind}/{thing['id']}")).json()["webhook"]
        return webhook["status"] != "pending" and webhook

    return await until(delivery)

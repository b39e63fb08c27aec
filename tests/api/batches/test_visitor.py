import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

from api.batches import visitor
from api.batches.visitor import VISITORS, Visitors
from shared.batches import BatchOptions
from shared.jobs import Endpoint
from shared.owners import Limits, Owner
from shared.store.visits import Stage
from tests.driving import running, until


async def create(store, owner, count):
    await store.files.draft(owner, owner)
    await store.files.publish(owner, "lines.jsonl", 1, keep=600)
    for _ in range(count):
        await store.batches.create(
            Owner(owner, Limits()), owner, BatchOptions(), Endpoint.CHAT, 600, None
        )


async def test_owners_take_turns_at_visits(store):
    await create(store, "a", 10)
    await create(store, "b", 2)
    owners = [(await store.visits.begin(Stage.VALIDATE)).batch.owner for _ in range(6)]
    assert "".join(owners) == "ababaa"


async def test_one_owners_endless_validations_leave_a_visitor_for_the_others(store, monkeypatch):
    validating = []

    async def never_end(_, batch):
        validating.append(batch.owner)
        await asyncio.Event().wait()

    monkeypatch.setattr(visitor, "validate", never_end)
    models = SimpleNamespace(served=AsyncMock(return_value=set()))
    visitors = Visitors(SimpleNamespace(store=store, models=models), Stage.VALIDATE)
    await create(store, "a", 10)

    async def visit_all():
        await asyncio.gather(*(until(visitors.visit_one) for _ in range(VISITORS)))

    async with running(visit_all()):
        await until(lambda: len(validating) >= VISITORS - 1)
        assert not await visitors.visit_one()
        await create(store, "b", 1)
        await until(lambda: len(validating) == VISITORS)
    assert validating == ["a", "a", "a", "b"]

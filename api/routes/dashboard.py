"""The dashboard's internal routes, for the data that the public routes do not give it."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel

from api import openapi
from api.app_context import AppContext, ContextDep
from api.auth.caller import Caller
from api.auth.middleware import CallerDep
from api.dashboard.batch_reports import BatchReport
from api.dashboard.preview_text import Preview, preview
from api.dashboard.sampler import sample_of, stalled_models
from api.routes.parameters import KNOWN_FILTERS_ONLY
from api.routes.status import get_status
from shared.errors import StokerError
from shared.models.page import Page
from shared.store.history import Sample
from stoker.wire.fleet import FleetStatus
from stoker.wire.job import Status

router = APIRouter(include_in_schema=False)

ROWS = 10
BATCH_ROWS = 5


class KeyInfo(BaseModel):
    name: str
    is_admin: bool
    allowed_models: tuple[str, ...]  # empty if the key may use every model


class DashboardStatus(FleetStatus):
    sample: Sample  # the newest point of the plots
    stalled_models: list[str]


@router.get("/dashboard/status")
async def get_dashboard_status(context: ContextDep, caller: CallerDep) -> DashboardStatus:
    """Get /v1/status, summed up by the same rules as the plots' history."""
    status = await get_status(context, caller)
    sample, stalled = sample_of(status.models), stalled_models(status.models)
    return DashboardStatus(**dict(status), sample=sample, stalled_models=stalled)


@router.get("/dashboard/key")
async def get_key_info(caller: CallerDep) -> KeyInfo:
    allowed = caller.owner.limits.allow_model or ()
    return KeyInfo(name=caller.owner.name, is_admin=caller.is_admin, allowed_models=allowed)


@router.get("/dashboard/history")
async def get_history(context: ContextDep) -> list[tuple[int, Sample]]:
    """Get the samples of the last hour, each with its age in seconds."""
    return await context.partitions.ask_any(lambda store: store.history.read())


@router.get("/dashboard/batches", dependencies=[KNOWN_FILTERS_ONLY])
async def list_batch_reports(
    context: ContextDep,
    caller: CallerDep,
    after: Annotated[str | None, openapi.cursor("batch_")] = None,
) -> Page[BatchReport]:
    """List batches, newest first. The first page also has the older batches that still run."""
    owners, lists = context.api_keys.seen_by(caller), context.partitions.lists
    page = await lists.batches(owners, BATCH_ROWS, after)
    shown = page.data
    if page.has_more and not after:
        current = await lists.current_batches(owners)
        shown = shown + [each for each in current if each.id < (page.last_id or "")]
    return Page(**dict(page) | {"data": await context.batch_reports.counts(shown)})


@router.get("/dashboard/batches/{id}")
async def get_batch_report(context: ContextDep, caller: CallerDep, id: str) -> BatchReport:
    """Get a batch with the causes of its failed lines."""
    return await context.batch_reports.with_causes(await context.batches.get(caller, id))


@router.get("/dashboard/jobs", dependencies=[KNOWN_FILTERS_ONLY])
async def list_previews(
    context: ContextDep,
    caller: CallerDep,
    status: Status | None = None,
    after: Annotated[str | None, openapi.cursor("job_")] = None,
) -> Page[Preview]:
    """List job previews. /v1/jobs lacks inputs, and its answers are too large to poll."""
    owners = context.api_keys.seen_by(caller)
    page = await context.partitions.lists.job_previews(owners, status, ROWS, after)
    previews = [preview(each) for each in page.data]
    queued = [each for each in previews if each.job.status is Status.QUEUED]
    await asyncio.gather(*(_add_queue_fields(context, caller, each) for each in queued))
    return Page(**dict(page) | {"data": previews})


async def _add_queue_fields(context: AppContext, caller: Caller, shown: Preview) -> None:
    """Add `position`, `held_by` and `waiting_for`, which are computed and not stored."""
    with suppress(StokerError):  # The job has just been erased.
        job = await context.jobs.get(caller, shown.job.id)
        if job.status is Status.QUEUED:
            shown.job = await context.jobs.with_waiting_for(caller, job)

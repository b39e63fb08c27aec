"""RunPod's job API. A RunPod endpoint is a model or an alias, so its name may contain slashes."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from api import openapi
from api.app_context import ContextDep
from api.auth.middleware import CallerDep
from api.http.body import JsonRoute
from api.routes.openai import PriorityHeader, proxy, route_class_for
from api.routes.parameters import AfterResponse, IdempotencyKey
from api.routes.status import list_models
from api.runpod.polling import poll_stream
from api.runpod.requests import MODELS_ROUTE, RunPodRequest, with_model
from api.runpod.responses import (
    Purged,
    RunPodHealth,
    RunPodJob,
    RunPodStream,
    as_health,
    as_runpod_job,
)
from shared import Json
from shared.models.ids import new_id
from stoker.wire.endpoint import Endpoint
from stoker.wire.fleet import ModelList

router = APIRouter(prefix="/v2/{endpoint:path}", tags=["RunPod"], route_class=JsonRoute)

DEFAULT_WAIT_MS = 90_000
MAX_WAIT_MS = 300_000

WaitMilliseconds = Annotated[
    float, Query(ge=0, description="Milliseconds to wait for the job to end, up to 300,000.")
]


async def _model_of(context: ContextDep, caller: CallerDep, endpoint: str) -> str:
    allowed = caller.owner.limits.allow_model
    return await context.models.resolve(endpoint, allowed, "input.", is_runpod_endpoint=True)


ModelDep = Annotated[str, Depends(_model_of)]


@router.post("/run")
async def runpod_run(
    context: ContextDep,
    caller: CallerDep,
    model: ModelDep,
    body: Annotated[RunPodRequest, openapi.RUNPOD_BODY],
    idempotency_key: IdempotencyKey = None,
) -> RunPodJob:
    """Queue a job."""
    submission, output_format = body.to_submission(model, caller, is_sync=False)
    job = await context.jobs.submit(caller, submission, idempotency_key, runpod_form=output_format)
    return as_runpod_job(job)


@router.post("/runsync")
async def runpod_runsync(
    context: ContextDep,
    caller: CallerDep,
    model: ModelDep,
    body: Annotated[RunPodRequest, openapi.RUNPOD_BODY],
    wait: WaitMilliseconds = DEFAULT_WAIT_MS,
    idempotency_key: IdempotencyKey = None,
) -> RunPodJob:
    """Queue a job and wait for its result. The job keeps running if the wait times out."""
    if (passthrough := body.input.passthrough) and passthrough.route == MODELS_ROUTE:
        models = (await list_models(context, caller)).model_dump()
        return RunPodJob(id=new_id("sync_"), status="COMPLETED", output=[models])
    submission, output_format = body.to_submission(model, caller, is_sync=True)
    job = await context.jobs.submit(caller, submission, idempotency_key, runpod_form=output_format)
    return as_runpod_job(await context.jobs.wait(job, min(wait, MAX_WAIT_MS) / 1_000))


@router.get("/status/{id}")
@router.post("/status/{id}", include_in_schema=False)
async def runpod_status(
    context: ContextDep, caller: CallerDep, endpoint: str, id: str
) -> RunPodJob:
    return as_runpod_job(await context.jobs.get(caller, id))


@router.get("/status-sync/{id}")
async def runpod_status_sync(
    context: ContextDep,
    caller: CallerDep,
    endpoint: str,
    id: str,
    wait: WaitMilliseconds = DEFAULT_WAIT_MS,
) -> RunPodJob:
    """Wait for a job to end, and return its status."""
    job = await context.jobs.get(caller, id)
    return as_runpod_job(await context.jobs.wait(job, min(wait, MAX_WAIT_MS) / 1_000))


@router.get("/stream/{id}")
@router.post("/stream/{id}", include_in_schema=False)
async def runpod_stream(
    context: ContextDep, caller: CallerDep, after_response: AfterResponse, endpoint: str, id: str
) -> RunPodStream:
    """Return a job's output since the last poll. Each piece is returned only once."""
    job = await context.jobs.get(caller, id)
    after_response.enter_context(context.limiter.hold(caller, "max_subscriptions"))
    return await poll_stream(context.jobs, context.partitions.of(id).jobs, job)


@router.post("/cancel/{id}")
async def runpod_cancel(
    context: ContextDep, caller: CallerDep, endpoint: str, id: str
) -> RunPodJob:
    return as_runpod_job(await context.jobs.cancel(caller, id))


@router.get("/health")
async def runpod_health(context: ContextDep, model: ModelDep) -> RunPodHealth:
    """Count the model's jobs and workers by state."""
    fleet = context.partitions.fleet
    return as_health(model, await fleet.status([model]), (await fleet.totals([model]))[model])


@router.post("/purge-queue")
async def runpod_purge_queue(context: ContextDep, caller: CallerDep, model: ModelDep) -> Purged:
    """Cancel your queued jobs for the model. Batches are not affected."""
    owner = caller.owner.name
    counts = await context.partitions.ask_all(lambda store: store.jobs.cancel_queued(owner, model))
    return Purged(removed=sum(counts))


@router.get(f"/openai{MODELS_ROUTE}", include_in_schema=False)
async def runpod_models(context: ContextDep, caller: CallerDep, model: ModelDep) -> ModelList:
    """List the models with the endpoint's model first, since clients pick the first one."""
    cards = (await list_models(context, caller)).data
    return ModelList(data=sorted(cards, key=lambda card: card.id != model))


def _openai_handler(route: Endpoint) -> Callable[..., Awaitable[Response]]:
    async def handle(
        context: ContextDep,
        caller: CallerDep,
        model: ModelDep,
        after_response: AfterResponse,
        body: Json,
        x_stoker_priority: PriorityHeader = None,
    ) -> Response:
        body = with_model(body, model)
        return await proxy(context, caller, after_response, route, body, x_stoker_priority)

    return handle


for _route in Endpoint:
    router.add_api_route(
        f"/openai{_route}",
        _openai_handler(_route),
        methods=["POST"],
        include_in_schema=False,
        route_class_override=route_class_for(_route),
    )

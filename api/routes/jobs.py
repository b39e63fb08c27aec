"""The job routes: submit, poll, list, cancel, retry and delete."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator

from api import openapi
from api.app_context import AppContext, ContextDep
from api.auth.middleware import CallerDep
from api.http.body import JsonRoute
from api.routes.parameters import KNOWN_FILTERS_ONLY, IdempotencyKey, TryNumber
from shared import Json
from shared.errors import StokerError
from shared.models.job import DeletedJob, Submission
from shared.models.page import Page
from stoker.wire.job import Job, Status

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], route_class=JsonRoute)

# Proxies commonly close a connection that has been silent for a minute.
MAX_WAIT = 60.0

Wait = Annotated[
    float,
    Query(ge=0, description="Seconds to wait for the job to end, up to 60."),
    AfterValidator(lambda seconds: min(seconds, MAX_WAIT)),
]


@router.post("", status_code=202)
async def submit_job(
    context: ContextDep,
    caller: CallerDep,
    submission: Annotated[Submission, openapi.JOB_BODY],
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
    try_number: TryNumber = None,
) -> Job:
    """Queue a request for vLLM."""
    job = await context.jobs.submit(caller, submission, idempotency_key, try_number=try_number)
    response.headers["Location"] = _location(context, job)
    return await context.jobs.with_waiting_for(caller, await context.jobs.wait(job, wait))


@router.get("", dependencies=[KNOWN_FILTERS_ONLY])
async def list_jobs(
    context: ContextDep,
    caller: CallerDep,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    after: Annotated[str | None, openapi.cursor("job_")] = None,
) -> Page[Job]:
    """List jobs, newest first."""
    page = await context.partitions.lists.jobs(
        context.api_keys.seen_by(caller), status, limit, after
    )
    page.data = [await context.jobs.with_waiting_for(caller, job) for job in page.data]
    return page


@router.get("/{id}")
async def get_job(context: ContextDep, caller: CallerDep, id: str, wait: Wait = 0) -> Job:
    """Get a job's status, and its answer once the job has succeeded."""
    job = await context.jobs.wait(await context.jobs.get(caller, id), wait)
    return await context.jobs.with_waiting_for(caller, job)


@router.get("/{id}/input", response_model=Json)
async def get_input(context: ContextDep, caller: CallerDep, id: str) -> Response:
    """Get a job's input, as it is sent to vLLM."""
    job = await context.jobs.get(caller, id)
    if body := await context.partitions.of(job.id).jobs.request(job.id):
        return Response(body, media_type="application/json")
    message = "This job has succeeded, and its input was too large to be kept."
    raise StokerError(404, "input_not_kept", message)


@router.post("/{id}/cancel")
async def cancel_job(context: ContextDep, caller: CallerDep, id: str) -> Job:
    """Cancel a job and free its slot in vLLM. A job that has ended is left unchanged."""
    return await context.jobs.cancel(caller, id)


@router.post("/{id}/retry", status_code=202)
async def retry_job(
    context: ContextDep,
    caller: CallerDep,
    id: str,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a new job with the input of a failed, cancelled or expired job."""
    job = await context.jobs.retry(caller, id, idempotency_key)
    response.headers["Location"] = _location(context, job)
    return job


@router.delete("/{id}")
async def delete_job(context: ContextDep, caller: CallerDep, id: str) -> DeletedJob:
    """Cancel a job and erase it."""
    job = await context.jobs.get(caller, id)
    await context.partitions.of(job.id).jobs.erase(job.id)
    return DeletedJob(id=id)


def _location(context: AppContext, job: Job) -> str:
    return f"{context.settings.root_path}{router.prefix}/{job.id}"

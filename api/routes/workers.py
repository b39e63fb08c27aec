"""The routes with which an admin drains a worker, and resumes it."""

from fastapi import APIRouter

from api.app_context import ContextDep
from api.auth.middleware import CallerDep
from stoker.wire.fleet import WorkerStatus

router = APIRouter(prefix="/v1/workers", tags=["Operations"])


@router.post("/{id}/drain")
async def drain_worker(context: ContextDep, caller: CallerDep, id: str) -> WorkerStatus:
    """Make a worker take no more jobs. It finishes those that it has, and stays up."""
    caller.require_admin()
    return await context.partitions.fleet.set_drained(id, is_drained=True)


@router.post("/{id}/resume")
async def resume_worker(context: ContextDep, caller: CallerDep, id: str) -> WorkerStatus:
    """Make a drained worker take jobs again."""
    caller.require_admin()
    return await context.partitions.fleet.set_drained(id, is_drained=False)

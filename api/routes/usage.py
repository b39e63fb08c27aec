"""The route that reports the requests and tokens of each day, API key and model."""

from datetime import UTC, date, datetime
from typing import Annotated

from fastapi import APIRouter, Query

from api.app_context import ContextDep
from api.auth.middleware import CallerDep
from api.routes.parameters import KNOWN_FILTERS_ONLY
from shared.errors import invalid_field
from shared.store.constants import USAGE_DAYS
from stoker.wire.usage_report import UsageReport

router = APIRouter(tags=["Operations"])

DEFAULT_DAYS = 30


@router.get("/v1/usage", dependencies=[KNOWN_FILTERS_ONLY])
async def get_usage(
    context: ContextDep,
    caller: CallerDep,
    start: Annotated[date | None, Query(description="By default, 30 days are shown.")] = None,
    end: Annotated[date | None, Query(description="Inclusive. By default, today in UTC.")] = None,
) -> UsageReport:
    """Get the usage by day, key and model. A key sees its own, and an admin sees all."""
    now = await context.partitions.first.connection.now()
    end = end or datetime.fromtimestamp(now, UTC).date()
    start = start or date.fromordinal(max(1, end.toordinal() - DEFAULT_DAYS + 1))
    if start > end:
        raise invalid_field("start", f"is after the end, which is {end}.")
    if (end - start).days >= USAGE_DAYS:
        raise invalid_field(
            "start",
            f"is too early: a range has at most {USAGE_DAYS} days, and older usage is not kept.",
        )
    owners = context.api_keys.seen_by(caller)
    return UsageReport(data=await context.partitions.lists.usage(owners, start, end))

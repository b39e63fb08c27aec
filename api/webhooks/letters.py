"""What a webhook says, and when it is tried again. No I/O."""

from datetime import UTC, datetime

from pydantic_core import to_json
from standardwebhooks import Webhook

from api.runpod.orders import is_runpods
from api.runpod.replies import as_runpod_job
from shared.jobs import Job
from shared.store.webhooks import Notice

LONGEST_PAUSE = 3_600
TRIED_FOR = 86_400


def write(
    notice: Notice, job: Job | None, secret: str | None, now: float
) -> tuple[bytes, dict[str, str]]:
    """The body and the headers. Every attempt has the same id."""
    kind, _, number = notice.id.partition("_")
    event_id = f"evt_{number}"
    event = {
        "id": event_id,
        "object": "event",
        "type": f"{kind}.{notice.ending}",
        "created_at": int(notice.ended_at),
        "data": {"id": notice.id},
    }
    body = to_json(as_runpod_job(job) if job and is_runpods(job) else event)
    headers = {
        "content-type": "application/json",
        "user-agent": "stoker",
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now)),
    }
    if secret:
        sent_at = datetime.fromtimestamp(int(now), UTC)
        headers["webhook-signature"] = Webhook(secret).sign(event_id, sent_at, body.decode())
    return body, headers


def pause_after(notice: Notice, now: float) -> float | None:
    """Seconds until the next attempt, or None after a day of them."""
    if now - notice.ended_at >= TRIED_FOR:
        return None
    # Those that failed together are spread out by their random ids.
    spread = 1 + int(notice.id[-2:], 16) / 1_024
    return min(2.0 ** (notice.attempt - 1), LONGEST_PAUSE) * spread

"""The requests that create and change a batch, in the shape of OpenAI's Batch API."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from shared.errors import StokerError
from shared.models.file import Expiry
from shared.models.job import Metadata
from shared.models.webhook import Webhook
from stoker.wire.batch import MAX_NAME_LENGTH, window_seconds
from stoker.wire.endpoint import Endpoint
from stoker.wire.job import Priority


def _validate_window(window: str) -> str:
    window_seconds(window)
    return window


CompletionWindow = Annotated[str, Field(max_length=20), AfterValidator(_validate_window)]


class BatchOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(default=None, max_length=MAX_NAME_LENGTH, description="For people.")
    priority: Priority = Field(default=Priority.BULK, description="The priority of its lines.")
    endpoint: Endpoint | None = Field(default=None, description="Required of every line, if set.")
    completion_window: CompletionWindow = Field(
        default="24h", description="The batch's time limit, up to 168h."
    )
    model: str | None = Field(default=None, description="The model for lines that name none.")
    metadata: Metadata | None = None
    output_expires_after: Expiry | None = None
    webhook: Webhook | None = None


class BatchChange(BaseModel):
    """A change to a batch that has not ended."""

    model_config = ConfigDict(extra="forbid")

    priority: Priority | None = None
    completion_window: CompletionWindow | None = Field(
        default=None, description="A longer time limit, counted from the batch's creation."
    )


class BatchRequest(BatchOptions):
    """A request to run an uploaded file as a batch."""

    input_file_id: str


def no_such_batch(batch_id: str) -> StokerError:
    message = f"There is no batch {batch_id[:80]!r}. It may have ended too long ago."
    return StokerError(404, "batch_not_found", message)

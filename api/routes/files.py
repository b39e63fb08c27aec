"""OpenAI's Files API."""

from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from api import openapi
from api.app_context import ContextDep
from api.auth.middleware import CallerDep
from api.errors import parse_model
from api.files.upload import read_upload
from api.http.download import Download
from api.http.multipart import MAX_FIELD_BYTES, Multipart
from api.routes.parameters import KNOWN_FILTERS_ONLY, AfterResponse
from shared.models.file import DeletedFile, File
from shared.models.page import Page

router = APIRouter(prefix="/v1/files", tags=["Files"])

# OpenAI's clients ask for up to 10,000, and fetch further pages automatically.
MAX_PAGE_SIZE = 1_000


class UploadForm(BaseModel):
    file: bytes = Field(json_schema_extra={"format": "binary"})  # streamed to storage
    purpose: Literal["batch"]
    anchor: Literal["created_at"] = Field(default="created_at", alias="expires_after[anchor]")
    seconds: int | None = Field(default=None, ge=1, alias="expires_after[seconds]")


_FORM = openapi.streamed_body({"multipart/form-data": {"schema": UploadForm.model_json_schema()}})


@router.post("", openapi_extra=_FORM)
async def upload_file(
    context: ContextDep, caller: CallerDep, after_response: AfterResponse, request: Request
) -> File:
    """Upload a batch's input file, with one request on each line. The file may be gzipped."""
    after_response.enter_context(context.limiter.hold(caller, "max_transfers"))
    body = read_upload(request, context.settings, form_bytes=MAX_FIELD_BYTES)
    form = Multipart(request.headers.get("content-type", ""), body)
    async with context.files.receiving(caller.owner, form.file()) as upload:
        fields = parse_model(UploadForm, {**form.fields, "file": b""})
        return await context.files.publish(upload, form.filename or "", fields.seconds)


@router.get("", dependencies=[KNOWN_FILTERS_ONLY])
async def list_files(
    context: ContextDep,
    caller: CallerDep,
    purpose: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = MAX_PAGE_SIZE,
    order: Literal["asc", "desc"] = "desc",
    after: Annotated[str | None, openapi.cursor("file-")] = None,
) -> Page[File]:
    """List files, newest first by default."""
    owners, limit = context.api_keys.seen_by(caller), min(limit, MAX_PAGE_SIZE)
    return await context.partitions.lists.files(
        owners, purpose, limit, after, newest_first=order == "desc"
    )


@router.get("/{id}")
async def get_file(context: ContextDep, caller: CallerDep, id: str) -> File:
    return await context.files.get(caller, id)


@router.get("/{id}/content", response_class=Response, responses=openapi.LINES)
async def download_file(
    context: ContextDep, caller: CallerDep, after_response: AfterResponse, id: str
) -> Response:
    file = await context.files.get(caller, id)
    after_response.enter_context(context.limiter.hold(caller, "max_transfers"))
    await context.files.require_content(file)
    headers = {
        "Content-Length": str(file.bytes),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}",
    }
    return Download(context.files.content(file), headers)


@router.delete("/{id}")
async def delete_file(context: ContextDep, caller: CallerDep, id: str) -> DeletedFile:
    """Delete a file. If a batch is reading it, the content is kept until that batch ends."""
    file = await context.files.get(caller, id)
    await context.partitions.of(file.id).files.delete(file.id)
    return DeletedFile(id=id)

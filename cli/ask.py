"""`stoker ask`: submits one chat job and streams its answer."""

import os
import sys

from cli.client_settings import AskSettings
from cli.queued_job import QueuedJobWatcher
from cli.signals import treat_termination_as_ctrl_c
from shared import Json
from shared.errors import FatalError
from stoker.client import Client
from stoker.errors import ApiError, ApiUnreachableError, explain
from stoker.messages import note
from stoker.safe_text import printable
from stoker.wire.event import Delta, Done, Reset
from stoker.wire.job import Job, Priority, Status


def stream_answer(settings: AskSettings, prompt: str) -> None:
    client = Client(settings.url, settings.api_key)
    treat_termination_as_ctrl_c()
    job = _submit(client, _chat_request(settings, prompt))
    try:
        with QueuedJobWatcher(settings, job) as watcher:
            job = _print_events(client, job)
    except (KeyboardInterrupt, OSError):
        client.cancel(job.id)
        raise
    except ApiUnreachableError as error:
        raise FatalError(f"{error} The job {job.id} keeps running.") from None
    if job.status is Status.CANCELLED and watcher.load_error:
        raise FatalError(f"The job was cancelled, as no worker can run it. {watcher.load_error}")
    if job.status is not Status.SUCCEEDED:
        raise FatalError(job.error.message if job.error else f"The job was {job.status}.")
    if job.output and job.output["choices"][0]["finish_reason"] == "length":
        note("The answer was cut off at its length limit.")


def _chat_request(settings: AskSettings, prompt: str) -> Json:
    if not prompt.strip():
        raise FatalError("The prompt is empty.")
    turns = {"system": settings.system, "user": prompt}
    messages = [
        {"role": role, "content": os.fsencode(text).decode(errors="replace")}
        for role, text in turns.items()
        if text
    ]
    options = settings.model_dump(include={"model", "max_tokens"}, exclude_none=True)
    return {"messages": messages, "stream": True, **options}


def _submit(client: Client, request: Json) -> Job:
    """Submit an interactive job, or one of default priority if the key may not do that."""
    try:
        try:
            return client.submit(request, priority=Priority.INTERACTIVE)
        except ApiError as error:
            if error.code != "max_priority":
                raise
        return client.submit(request)
    except ApiError as error:
        raise FatalError(explain(error, client.status)) from None


def _print_events(client: Client, job: Job) -> Job:
    # A `reset` event withdraws the text so far. A pipe cannot do that, so it gets the final text.
    is_terminal, shown = sys.stdout.isatty(), ""
    for event in client.events(job.id):
        match event:
            case Delta() if is_terminal:
                shown += event.text
                print(printable(event.text), end="", flush=True)
            case Reset() if shown:
                shown = ""
                note("\nThe answer was interrupted, and starts again.")
            case Done():
                job = event.job
    if job.text is not None:
        print(printable(job.text.removeprefix(shown)) if is_terminal else job.text, flush=True)
    return job

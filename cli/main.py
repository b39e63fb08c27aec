"""Defines the commands. Each imports its code only when it runs, so that `--help` is fast."""

import gc
import io
import logging
import resource
import sys
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from cli.client_settings import (
    AskSettings,
    BatchSettings,
    ResultsSettings,
    StatusSettings,
    UsageSettings,
)
from cli.flags import with_settings
from cli.signals import treat_termination_as_ctrl_c
from shared import logs
from shared.errors import FatalError, UnavailableError
from shared.models.owner import Limits
from shared.settings import (
    ApiSettings,
    CopySettings,
    KeyLimitSettings,
    KeysSettings,
    NewKeySettings,
    ServiceSettings,
    UpSettings,
    WorkerSettings,
)
from stoker import messages
from stoker.errors import ClientError
from stoker.safe_text import printable
from stoker.settings import ClientSettings

if TYPE_CHECKING:
    from stoker import Client

_VLLM_ARGS = click.argument("vllm_args", nargs=-1, metavar="[-- VLLM_ARGS]")
_QUIET = ServiceSettings(log_level="warning")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="vllm-stoker", prog_name="stoker")
def stoker() -> None:
    """A job queue for vLLM. Start with `stoker up`."""


@stoker.command()
@_VLLM_ARGS
@with_settings(UpSettings)
def up(settings: UpSettings, vllm_args: tuple[str, ...]) -> None:
    """Run the API, a worker, Redis and vLLM on this machine.

    --redis and --engine use running servers instead of starting them. Ctrl-C stops everything.
    """
    from cli.up import run_everything

    _run_async("up", settings, run_everything(settings, vllm_args))


@stoker.command()
@with_settings(ApiSettings)
def api(settings: ApiSettings) -> None:
    """Serve the API. Any number of API processes can share one Redis."""
    from api.main import serve

    _run_async("api", settings, serve(settings))


@stoker.command()
@_VLLM_ARGS
@click.option("--check", is_flag=True, help="Only check that a worker on this host is alive.")
@with_settings(WorkerSettings)
def worker(settings: WorkerSettings, vllm_args: tuple[str, ...], check: bool) -> None:
    """Run queued jobs on a running vLLM (--engine), or start vLLM for them (--model)."""
    from cli.worker import check_health, run_worker

    work = check_health(settings) if check else run_worker(settings, vllm_args)
    _run_async("worker", settings, work)


@stoker.command()
@click.argument("prompt")
@with_settings(AskSettings)
def ask(settings: AskSettings, prompt: str) -> None:
    """Stream one answer to the terminal. A PROMPT of - is read from standard input."""
    from cli.ask import stream_answer

    stream_answer(settings, sys.stdin.read() if prompt == "-" else prompt)


class _BatchCommand(click.Command):
    """Exits with status 2 on a fatal error, since status 1 means that some rows failed."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except ClientError as error:
            _exit_with(str(error), 2)


@stoker.command(cls=_BatchCommand)
@click.argument("file", type=click.Path(path_type=Path))
@with_settings(BatchSettings)
def batch(settings: BatchSettings, file: Path) -> None:
    """Run each row of FILE, and write the rows with their answers.

    FILE is CSV, TSV, JSON, JSONL, Parquet, an Excel workbook, text with one prompt per line, a
    folder of texts or images, or - for standard input.

    Ctrl-C leaves the batch running, and the same command picks it up again. The exit status is 0
    if every row succeeded, 1 if some failed, and 2 if nothing could be run.
    """
    from stoker import Client

    treat_termination_as_ctrl_c()
    options = settings.model_dump(exclude={"url", "api_key"}, by_alias=True)
    summary = Client(settings.url, settings.api_key).map_file(file, **options)
    sys.exit(1 if summary.failed else 0)


@stoker.command()
@click.argument("batch_id")
@with_settings(ResultsSettings)
def results(settings: ResultsSettings, batch_id: str) -> None:
    """Write a batch's results so far, whichever machine started the batch."""
    from stoker import Client

    treat_termination_as_ctrl_c()
    client = Client(settings.url, settings.api_key)
    client.save_results(batch_id, settings.output, overwrite=settings.overwrite)


@stoker.command()
@with_settings(StatusSettings)
def status(settings: StatusSettings) -> None:
    """Show the queues, the workers and the batches."""
    from cli.status import show_status

    show_status(settings)


@stoker.command()
@click.argument("id")
@with_settings(ClientSettings)
def cancel(settings: ClientSettings, id: str) -> None:
    """Cancel a job or a batch."""
    client = _client(settings)
    status = (client.cancel_batch(id) if id.startswith("batch_") else client.cancel(id)).status
    already = "had already ended as" if status.ended and status != "cancelled" else "is"
    print(f"{id} {already} {status}.")


@stoker.command()
@click.argument("id")
@with_settings(ClientSettings)
def pause(settings: ClientSettings, id: str) -> None:
    """Pause a batch. Its running lines finish, and no more start."""
    batch = _client(settings).pause_batch(id)
    print(f"{batch.id} is paused. It still expires {batch.completion_window} after its creation.")


@stoker.command()
@click.argument("id")
@with_settings(ClientSettings)
def drain(settings: ClientSettings, id: str) -> None:
    """Make a worker take no more jobs. It finishes those that it has, and stays up."""
    worker = _client(settings).drain_worker(id)
    print(printable(f"{worker.id} takes no more jobs. `stoker status` shows what still runs."))


@stoker.command()
@click.argument("id")
@with_settings(ClientSettings)
def resume(settings: ClientSettings, id: str) -> None:
    """Resume a paused batch or a drained worker."""
    client = _client(settings)
    resumed = client.resume_batch(id) if id.startswith("batch_") else client.resume_worker(id)
    print(printable(f"{resumed.id} is resumed."))


@stoker.command()
@with_settings(UsageSettings)
def usage(settings: UsageSettings) -> None:
    """Show requests and tokens by day, key and model."""
    from cli.usage import show_usage

    show_usage(settings)


@stoker.command()
@with_settings(CopySettings)
def copy_to_cluster(settings: CopySettings) -> None:
    """Copy a stopped Stoker's data from a single Redis to an empty Redis Cluster."""
    from cli.copy_to_cluster import copy

    _run_async("copy", _QUIET, copy(settings))


@stoker.group()
def keys() -> None:
    """Create, change, list and revoke API keys, in the Redis of --redis or of `stoker up`."""


@keys.command("create")
@click.argument("name")
@with_settings(NewKeySettings, only_as_flags=["max_running"])  # The variable is a worker's.
def create_key(settings: NewKeySettings, name: str) -> None:
    """Create a key and print it. Once a key exists, every request needs one."""
    from cli.keys import create

    _run_async("keys", _QUIET, create(settings, name))


@keys.command("update")
@click.argument("name")
@with_settings(KeyLimitSettings, only_as_flags=Limits.model_fields)
def update_key(settings: KeyLimitSettings, name: str) -> None:
    """Change a key's limits, and keep its secret. The value none removes a limit."""
    from cli.keys import update

    _run_async("keys", _QUIET, update(settings, name))


@keys.command("list")
@with_settings(KeysSettings)
def list_keys(settings: KeysSettings) -> None:
    """Show the keys, and the tokens that each has used."""
    from cli.keys import show

    _run_async("keys", _QUIET, show(settings))


@keys.command("revoke")
@click.argument("name")
@with_settings(KeysSettings)
def revoke_key(settings: KeysSettings, name: str) -> None:
    """Revoke a key, and close its open connections."""
    from cli.keys import revoke

    _run_async("keys", _QUIET, revoke(settings, name))


def main() -> None:
    messages.is_command_line = True
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        stoker(prog_name="stoker", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
    except click.ClickException as error:
        _exit_with(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (ClientError, FatalError) as error:
        _exit_with(str(error), 1)


def _client(settings: ClientSettings) -> "Client":
    from stoker import Client

    return Client(settings.url, settings.api_key, retry_seconds=0)


def _exit_with(message: str, status: int) -> NoReturn:
    print(f"stoker: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def _run_async(role: str, settings: ServiceSettings, service: Coroutine[Any, Any, None]) -> None:
    """Set up logging and process limits, and run `service` on uvloop until it ends."""
    import uvloop

    logs.configure(role, settings.log_level, as_json=settings.log_format == "json")
    # Every running job and every subscriber has a socket, and the usual soft limit is 1,024 files.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # By default the garbage collector keeps rescanning modules and short-lived token events.
    gc.freeze()
    gc.set_threshold(10_000)
    try:
        uvloop.run(service)
    except (ExceptionGroup, FatalError, UnavailableError) as failure:
        fatal = _first_fatal_error(failure)
        if fatal and settings.log_format == "json":
            logging.critical("%s", fatal)
            sys.exit(1)
        raise fatal or failure from None


def _first_fatal_error(error: BaseException) -> FatalError | None:
    """The error to show as one line. A Redis outage is fatal to a command that cannot wait."""
    if isinstance(error, ExceptionGroup):
        return next(filter(None, map(_first_fatal_error, error.exceptions)), None)
    return FatalError(str(error)) if isinstance(error, FatalError | UnavailableError) else None

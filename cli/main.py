"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import gc
import io
import logging
import resource
import sys
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from cli.flags import with_settings
from shared import logs
from shared.errors import FatalError
from shared.settings import (
    ApiSettings,
    AskSettings,
    BatchSettings,
    ClientSettings,
    KeysSettings,
    NewKeySettings,
    ServiceSettings,
    StatusSettings,
    UpSettings,
    WorkerSettings,
)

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
    """Run everything on this machine.

    Starts the Redis and the vLLM that it is not given. Ctrl-C stops them again.
    """
    from cli.up import run_everything

    _serve("up", settings, run_everything(settings, vllm_args))


@stoker.command()
@with_settings(ApiSettings)
def api(settings: ApiSettings) -> None:
    """Serve the API. Any number can share one Redis."""
    from api.main import serve

    _serve("api", settings, serve(settings))


@stoker.command()
@_VLLM_ARGS
@click.option("--check", is_flag=True, help="Only say whether a worker on this host is alive.")
@with_settings(WorkerSettings)
def worker(settings: WorkerSettings, vllm_args: tuple[str, ...], check: bool) -> None:
    """Feed one vLLM server, given or started."""
    from cli.work import check_health, run_worker

    work = check_health(settings) if check else run_worker(settings, vllm_args)
    _serve("worker", settings, work)


@stoker.command()
@click.argument("prompt")
@with_settings(AskSettings)
def ask(settings: AskSettings, prompt: str) -> None:
    """Stream one answer to the terminal. A PROMPT of - is read from standard input."""
    from cli.ask import stream_answer

    stream_answer(settings, sys.stdin.read() if prompt == "-" else prompt)


class _BatchCommand(click.Command):
    """Its status 1 means that some rows failed, so whatever stops it has the status 2."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except FatalError as error:
            _stop(str(error), 2)


@stoker.command(cls=_BatchCommand)
@click.argument("file", type=click.Path(path_type=Path))
@with_settings(BatchSettings)
def batch(settings: BatchSettings, file: Path) -> None:
    """Run a file of prompts: JSONL, a JSON array, CSV, TSV, or text with one prompt a line.

    Ctrl-C leaves the batch running, and the same command picks it up again. The exit status is 0
    if every row succeeded, 1 if some failed, and 2 if nothing could be run.
    """
    from cli.batch.run import run_batch

    sys.exit(0 if run_batch(settings, file) else 1)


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
    from cli.client import Client

    client = Client(settings)
    status = (client.cancel_batch(id) if id.startswith("batch_") else client.cancel(id)).status
    already = "had already ended as" if status.ended and status != "cancelled" else "is"
    print(f"{id} {already} {status}.")


@stoker.group()
def keys() -> None:
    """Make, list and revoke API keys, in the Redis of --redis or of `stoker up`."""


@keys.command("create")
@click.argument("name")
@with_settings(NewKeySettings)
def create_key(settings: NewKeySettings, name: str) -> None:
    """Print a new key. Once there is one, every request needs one."""
    from cli.keys import create

    _serve("keys", _QUIET, create(settings, name))


@keys.command("list")
@with_settings(KeysSettings)
def list_keys(settings: KeysSettings) -> None:
    """Show the keys, and the tokens that each has used."""
    from cli.keys import show

    _serve("keys", _QUIET, show(settings))


@keys.command("revoke")
@click.argument("name")
@with_settings(KeysSettings)
def revoke_key(settings: KeysSettings, name: str) -> None:
    """Shut a key out, and close what it has open."""
    from cli.keys import revoke

    _serve("keys", _QUIET, revoke(settings, name))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        stoker(prog_name="stoker", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
    except click.ClickException as error:
        _stop(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except FatalError as error:
        _stop(str(error), 1)


def _stop(message: str, status: int) -> NoReturn:
    print(f"stoker: {logs.printable(message)}", file=sys.stderr)
    sys.exit(status)


def _serve(role: str, settings: ServiceSettings, service: Coroutine[Any, Any, None]) -> None:
    import uvloop

    logs.configure(role, settings.log_level, as_json=settings.log_format == "json")
    # Every job and every viewer has a socket, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # By default the collector keeps looking at modules, and at tokens that are about to be sent.
    gc.freeze()
    gc.set_threshold(10_000)
    try:
        uvloop.run(service)
    except (ExceptionGroup, FatalError) as failure:
        fatal = _fatal_among(failure)
        if fatal and settings.log_format == "json":
            logging.critical("%s", fatal)
            sys.exit(1)
        raise fatal or failure from None


def _fatal_among(error: BaseException) -> FatalError | None:
    if isinstance(error, ExceptionGroup):
        return next(filter(None, map(_fatal_among, error.exceptions)), None)
    return error if isinstance(error, FatalError) else None

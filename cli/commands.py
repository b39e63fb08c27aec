"""Defines the commands. Each imports its code only when it runs, so that `--help` is fast."""

import sys
from pathlib import Path

import click

from cli.client_settings import (
    AskSettings,
    BatchSettings,
    ResultsSettings,
    StatusSettings,
    UsageSettings,
    connect,
)
from cli.event_loop import run_async
from cli.flags import with_settings
from cli.parsing import Command, VllmCommand
from cli.signals import treat_termination_as_ctrl_c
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
from stoker.errors import ClientError
from stoker.safe_text import printable
from stoker.settings import ClientSettings

_VLLM_ARGS = click.argument("vllm_args", nargs=-1, metavar="[-- VLLM_ARGS]")
_QUIET = ServiceSettings(log_level="warning")


class _Commands(click.Group):
    command_class = Command
    group_class = type  # Subgroups are of this class too.

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order of this file, which begins with the most useful."""
        return list(self.commands)


class _BatchCommand(Command):
    """Exits with status 2 on a fatal error or a wrong flag, since 1 means that some rows failed."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except ClientError as error:
            raise click.UsageError(str(error)) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="vllm-stoker", prog_name="stoker")
def stoker() -> None:
    """A job queue for vLLM. Start with `stoker up`."""


@stoker.command(cls=VllmCommand)
@_VLLM_ARGS
@with_settings(UpSettings)
def up(settings: UpSettings, vllm_args: tuple[str, ...]) -> None:
    """Run the API, a worker, Redis and vLLM on this machine.

    Without --model, a small model is started. VLLM_ARGS are passed on to vLLM. --redis and --engine
    use running servers instead of starting them. Ctrl-C stops everything.
    """
    from cli.up import run_everything

    run_async("up", settings, run_everything(settings, vllm_args))


@stoker.command()
@click.argument("prompt")
@with_settings(AskSettings)
def ask(settings: AskSettings, prompt: str) -> None:
    """Stream one answer to the terminal. A PROMPT of - is read from standard input."""
    from cli.ask import stream_answer

    stream_answer(settings, sys.stdin.read() if prompt == "-" else prompt)


@stoker.command(cls=_BatchCommand)
@click.argument("file", type=click.Path(path_type=Path))
@with_settings(BatchSettings)
def batch(settings: BatchSettings, file: Path) -> None:
    """Run a table or a folder as a batch.

    FILE is CSV, TSV, JSON, JSONL, Parquet, an Excel workbook, text with one prompt per line, a
    folder of texts or images, or - for standard input. Each row is written to OUT with its answer.
    The prompt is the row's column `prompt`, or else comes from --template:

    \b
      stoker batch reviews.csv -o moods.csv --template 'The mood of: {review}'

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
    """Write a batch's results so far. Any machine may have started the batch."""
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
    client = connect(settings)
    status = (client.cancel_batch(id) if id.startswith("batch_") else client.cancel(id)).status
    already = "had already ended as" if status.ended and status != "cancelled" else "is"
    print(f"{id} {already} {status}.")


@stoker.command()
@click.argument("batch_id")
@with_settings(ClientSettings)
def pause(settings: ClientSettings, batch_id: str) -> None:
    """Pause a batch. Its running lines finish, and no more start."""
    batch = connect(settings).pause_batch(batch_id)
    print(f"{batch.id} is paused. It still expires {batch.completion_window} after its creation.")


@stoker.command()
@click.argument("worker_id")
@with_settings(ClientSettings)
def drain(settings: ClientSettings, worker_id: str) -> None:
    """Make a worker take no more jobs.

    The worker finishes its running jobs, and stays up. `stoker status` shows the workers' ids, and
    `stoker resume` undoes this command.
    """
    worker = connect(settings).drain_worker(worker_id)
    print(printable(f"{worker.id} takes no more jobs. `stoker status` shows what still runs."))


@stoker.command()
@click.argument("id")
@with_settings(ClientSettings)
def resume(settings: ClientSettings, id: str) -> None:
    """Resume a paused batch or a drained worker."""
    client = connect(settings)
    resumed = client.resume_batch(id) if id.startswith("batch_") else client.resume_worker(id)
    print(printable(f"{resumed.id} is resumed."))


@stoker.command()
@with_settings(UsageSettings)
def usage(settings: UsageSettings) -> None:
    """Show requests and tokens by day, key and model."""
    from cli.usage import show_usage

    show_usage(settings)


@stoker.group()
def keys() -> None:
    """Create, change, list and revoke API keys.

    These commands need no key: they use the Redis of --redis, or else that of `stoker up`.
    """


# STOKER_MAX_RUNNING is a worker's setting, so it must not limit a new key.
@keys.command("create")
@click.argument("name")
@with_settings(NewKeySettings, only_as_flags=["max_running"])
def create_key(settings: NewKeySettings, name: str) -> None:
    """Create a key and print it. Once a key exists, every request needs one."""
    from cli.keys import create

    run_async("keys", _QUIET, create(settings, name))


@keys.command("update")
@click.argument("name")
@with_settings(KeyLimitSettings, only_as_flags=Limits.model_fields)
def update_key(settings: KeyLimitSettings, name: str) -> None:
    """Change a key's limits, and keep its secret. The value none removes a limit."""
    from cli.keys import update

    run_async("keys", _QUIET, update(settings, name))


@keys.command("list")
@with_settings(KeysSettings)
def list_keys(settings: KeysSettings) -> None:
    """Show the keys, and the tokens that each has used."""
    from cli.keys import show

    run_async("keys", _QUIET, show(settings))


@keys.command("revoke")
@click.argument("name")
@with_settings(KeysSettings)
def revoke_key(settings: KeysSettings, name: str) -> None:
    """Revoke a key, and close its open connections."""
    from cli.keys import revoke

    run_async("keys", _QUIET, revoke(settings, name))


@stoker.command()
@with_settings(ApiSettings)
def api(settings: ApiSettings) -> None:
    """Serve the API. Any number of API processes can share one Redis."""
    from api.main import serve

    run_async("api", settings, serve(settings))


@stoker.command(cls=VllmCommand)
@_VLLM_ARGS
@click.option("--check", is_flag=True, help="Only check that a worker on this host is alive.")
@with_settings(WorkerSettings)
def worker(settings: WorkerSettings, vllm_args: tuple[str, ...], check: bool) -> None:
    """Run queued jobs on vLLM.

    Give --engine for a running vLLM, or --model to start one. VLLM_ARGS are passed on to that.
    """
    from cli.worker import check_health, run_worker

    work = check_health(settings) if check else run_worker(settings, vllm_args)
    run_async("worker", settings, work)


@stoker.command()
@with_settings(CopySettings)
def copy_to_cluster(settings: CopySettings) -> None:
    """Copy the data of a single Redis to a Redis Cluster.

    Stop Stoker first. The Cluster must be empty.
    """
    from cli.copy_to_cluster import copy

    run_async("copy", _QUIET, copy(settings))

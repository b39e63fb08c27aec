"""`stoker status`: the queues, the workers and the batches."""

import time

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from cli.client_settings import StatusSettings, connect
from cli.terminal import make_table, print_table
from shared.models.fleet import load_cause
from stoker.client import Client
from stoker.errors import ClientError
from stoker.safe_text import printable
from stoker.wire.batch import Batch
from stoker.wire.fleet import FleetStatus, ModelStatus, WorkerStatus

REFRESH_SECONDS = 1.0

_WORKERS_HIDDEN = "Workers are running. Only an admin key can list them."
_NO_WORKER = "No worker is running. Start one, or wait for `stoker up` to load its model."


def show_status(settings: StatusSettings) -> None:
    client = connect(settings)
    if settings.as_json:
        print(client.status().model_dump_json(), flush=True)
        while settings.watch:
            time.sleep(REFRESH_SECONDS)
            print(client.status().model_dump_json(), flush=True)
    elif settings.watch:
        _watch(client)
    else:
        print_table(_tables(client.status()))


def _watch(client: Client) -> None:
    with Live(auto_refresh=False) as screen:
        show = screen.update if screen.console.is_terminal else screen.console.print
        while True:
            try:
                show(_tables(client.status()))
            except ClientError as error:
                show(Text(printable(str(error))))
            screen.refresh()
            time.sleep(REFRESH_SECONDS)


def _tables(fleet: FleetStatus) -> RenderableType:
    models = [_model_row(model) for model in fleet.models]
    parts: list[RenderableType] = [make_table(models) if models else "No model is known yet.", ""]
    if fleet.workers:
        diagnoses = [
            {
                "Worker": w.id,
                "Engine": _engine(w),
                "Versions": _versions(w),
                "What limits it": w.diagnosis,
            }
            for w in fleet.workers
        ]
        parts += [make_table([*map(_worker_row, fleet.workers)]), "", make_table(diagnoses)]
    else:
        parts.append(_WORKERS_HIDDEN if fleet.is_served(None) else _NO_WORKER)
    errors = [error for worker in fleet.workers for error in worker.load_errors.values()]
    errors = errors or [model.load_error for model in fleet.models if model.load_error]
    for error in {load_cause(each): each for each in errors}.values():
        parts += ["", Text(printable(error))]
    if down := fleet.shards_down:
        which = "1 shard of Redis is" if down == 1 else f"{down} shards of Redis are"
        parts += ["", f"{which} down. The jobs and batches there wait, and are not shown."]
    if fleet.batches:
        parts += ["", make_table([*map(_batch_row, fleet.batches)])]
    return Group(*parts, "", Text(printable(f"The API is Stoker {fleet.version or '?'}.")))


def _model_row(model: ModelStatus) -> dict[str, str]:
    queued = (model.queued.interactive, model.queued.normal, model.queued.bulk)
    return {
        "Model": model.model,
        "Running": f"{model.running:,}",
        "Queued (interactive / normal / bulk)": " / ".join(f"{count:,}" for count in queued),
        "Oldest": f"{model.oldest_wait:,.0f} s" if model.queued.total else "-",
        "Tokens/s": f"{model.tokens_per_second:,.0f}",
        "Workers (ready / wanted)": f"{model.workers_ready:,} / {model.workers_wanted:,}",
    }


def _worker_row(worker: WorkerStatus) -> dict[str, str]:
    return {
        "Worker": worker.id,
        "State": worker.state,
        "Running": f"{worker.running:,}",
        "Limit": f"{worker.limit:,}",
        "Full at": f"{worker.ceiling:,}" if worker.ceiling else "-",
        "KV cache": "-" if worker.kv_usage is None else f"{worker.kv_usage:.0%}",
        "Models": _models(worker),
        "Cache hits": "-" if worker.cache_hit_rate is None else f"{worker.cache_hit_rate:.0%}",
    }


def _models(worker: WorkerStatus) -> str:
    unloaded = [
        f"{model} ({'loading' if model in worker.loading_models else 'on demand'})"
        for model in worker.offered_models
        if model not in worker.models
    ]
    return ", ".join([*worker.models, *unloaded]) or "-"


def _engine(worker: WorkerStatus) -> str:
    return (worker.engine or "-") + (f" on GPU {','.join(worker.gpus)}" if worker.gpus else "")


def _versions(worker: WorkerStatus) -> str:
    return f"Stoker {worker.version or '?'}, vLLM {worker.engine_version or '?'}"


def _batch_row(batch: Batch) -> dict[str, str]:
    failed = batch.request_counts.failed
    # A batch that is stopped early counts its remaining lines as failed.
    was_stopped = batch.cancelling_at or batch.expired_at or batch.failed_at
    return {
        "Batch": batch.id,
        "Owner": batch.owner,
        "Name": batch.name or "-",
        "Status": "paused" if batch.paused else batch.status,
        "Succeeded": f"{batch.request_counts.completed:,}",
        "Failed": f"{failed:,}" + (" or not run" if failed and was_stopped else ""),
        "Lines": f"{batch.request_counts.total:,}",
        "Model": batch.model or "-",
        "Held by": batch.held_by or "-",
        "Needs a worker for": ", ".join(batch.waiting_for) or "-",
    }

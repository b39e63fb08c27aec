"""`stoker worker`: runs a worker, with --model also its vLLM, and with --gpus one on each GPU."""

import logging
import socket
from collections.abc import Sequence
from contextlib import aclosing

from cli.data_dir import writable_folder
from cli.engines import gpu_lock
from cli.engines.layout import Layout
from cli.engines.pool import EnginePool
from cli.engines.sleep_budget import SleepBudget
from cli.gpu_workers import started_workers, supervise
from cli.machine_memory import available_bytes
from shared.errors import FatalError
from shared.settings import WorkerBaseSettings, WorkerSettings
from shared.store.partitions import Partitions
from shared.waiting import first_to_finish
from worker.main import work

log = logging.getLogger(__name__)


async def run_worker(settings: WorkerSettings, vllm_args: Sequence[str]) -> None:
    if settings.engine:
        refuse_engine_flags(settings, vllm_args)
        return await work(settings)
    if not settings.model:
        raise FatalError("Give --engine URL to use a running vLLM, or --model NAME to start one.")
    layout = Layout.plan(settings, vllm_args)
    if len(layout.gpu_groups) > 1:
        with started_workers(layout, settings) as workers:
            return await supervise(workers)
    return await _work_with_own_engines(settings, layout)


def refuse_engine_flags(settings: WorkerBaseSettings, vllm_args: Sequence[str]) -> None:
    """With --engine, refuse the flags that describe an engine to start."""
    if settings.model or vllm_args:
        raise FatalError("--engine names a running vLLM, so it takes no --model and no VLLM_ARGS.")
    if settings.model_args or settings.gpus or settings.no_sleep:
        raise FatalError("--model-args, --gpus and --no-sleep go with --model, and not --engine.")


async def check_health(settings: WorkerSettings) -> None:
    """Raise unless a worker on this host has a recent heartbeat. This is `--check`."""
    async with Partitions(settings.redis) as partitions:
        healthy = await partitions.fleet.is_healthy(socket.gethostname())
    if not healthy:
        raise FatalError("No worker on this host has sent a heartbeat in the last few seconds.")


async def _work_with_own_engines(settings: WorkerSettings, layout: Layout) -> None:
    (gpus,), models = layout.gpu_groups, layout.models
    if layout.vllm.is_cpu_build:
        log.info("There is no GPU here, so vLLM runs on the CPU: slow, but enough to try Stoker.")
    budget = SleepBudget()
    if not settings.no_sleep:
        budget = SleepBudget.of(gpus, layout.installed_gpus, available_bytes(), len(models))
    shares_gpus = all(each.shares_gpu for each in models)
    logs, key = writable_folder(settings.data_dir, "logs"), settings.engine_key
    async with (
        gpu_lock.locked([] if shares_gpus else gpus) as locks,
        aclosing(
            EnginePool(layout.vllm, models, gpus, locks, budget, logs, key, settings.hang_timeout)
        ) as pool,
    ):
        await first_to_finish(work(settings, pool), pool.keep_logs_trimmed())

"""Starts and supervises a `stoker worker` for each group of GPUs."""

import asyncio
import fcntl
import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from cli import children
from cli.children import MIN_RESTART_SECONDS, Child
from cli.data_dir import writable_folder
from cli.engines.gpus import Gpu, environment_for
from cli.engines.layout import Layout
from cli.signals import call_on_stop_signals
from shared.errors import FatalError
from shared.settings import WorkerSettings
from worker.swapping.shared_failures import FOLDER_VARIABLE

log = logging.getLogger(__name__)

# How long a stopping worker gets beyond its --grace, to stop its engines.
STOP_SECONDS = 30


@contextmanager
def started_workers(layout: Layout, settings: WorkerSettings) -> Iterator[list[Child]]:
    """Start the workers, which the caller must stop before the block ends.

    Workers on the same kind of GPU share a folder, in which they tell each other of load failures.
    """
    with ExitStack() as stack:
        folders = {
            kind: stack.enter_context(_load_failure_folder(settings.data_dir))
            for kind, workers in Counter(map(_kind_of, layout.gpu_groups)).items()
            if workers > 1
        }
        yield [
            _start_worker(layout, settings, number, folders.get(_kind_of(group)))
            for number, group in enumerate(layout.gpu_groups)
        ]


async def supervise(workers: Sequence[Child]) -> None:
    """Pass stop signals on, restart a worker that is killed, and wait until all have exited."""
    is_stopping = False

    def stop() -> None:
        nonlocal is_stopping
        is_stopping = True
        for worker in workers:
            worker.process.terminate()

    async def restart_if_killed(worker: Child) -> bool:
        """Return whether the worker has failed. A worker that exits by itself has logged why."""
        while (status := await worker.exited()) < 0 and not is_stopping:
            log.warning("%s was killed, and is restarted.", worker.name)
            await asyncio.sleep(MIN_RESTART_SECONDS)
            if not is_stopping:
                worker.restart()
        return status > 0

    call_on_stop_signals(stop)
    if failed := sum(await asyncio.gather(*map(restart_if_killed, workers))):
        raise FatalError(f"{failed} of the {len(workers)} workers failed. See above.")


def _start_worker(
    layout: Layout, settings: WorkerSettings, number: int, failure_folder: Path | None
) -> Child:
    """A worker loads its first model first, so the list of models is rotated for each worker."""
    group, names = layout.gpu_groups[number], [each.name for each in layout.models]
    first = number % len(names)
    variables = environment_for(group)
    if failure_folder:
        variables[FOLDER_VARIABLE] = str(failure_folder)
    worker = children.stoker(
        "worker",
        settings.model_copy(update={"model": (*names[first:], *names[:first]), "gpus": None}),
        patience=settings.grace + STOP_SECONDS,
        arguments=["--", *layout.common_arguments],
        variables=variables,
    )
    if group:
        worker.name += f" on GPU {','.join(gpu.id for gpu in group)}"
    return worker


def _kind_of(group: Sequence[Gpu]) -> tuple[str, ...]:
    """A model that fails on one kind of GPU may load on another. MIG parts may differ in size."""
    return tuple(f"{gpu.name} {gpu.memory_bytes or gpu.uuid}" for gpu in group)


@contextmanager
def _load_failure_folder(data_dir: Path) -> Iterator[Path]:
    """Yield the first numbered folder that no running command has locked, emptied.

    A killed command cannot delete its folder, so the next command takes that folder over.
    """
    parent = writable_folder(data_dir, "load-failures")
    for number in count(1):
        lock = (parent / f"{number}.lock").open("w")
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        lock.close()
    with lock:
        folder = parent / str(number)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

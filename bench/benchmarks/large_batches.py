"""The memory and time that very large files take through `stoker batch`."""

import asyncio
import base64
import random
import sys
import time
from collections.abc import Iterable, Iterator

import aiohttp
import orjson
import pyarrow.json
import pyarrow.parquet

from bench.client import has_work, read_metrics, run_batch, session
from bench.figures import SECONDS, TIMES, Figure
from bench.polling import until
from bench.processes import MEGABYTES, peak_megabytes
from bench.simulator import text
from bench.simulator.scheduler import Shape
from bench.stack import Stack
from cli.children import Child
from shared import Json
from stoker.wire.requests import MIN_PREFIX_CHARACTERS

# Faster than its worker, so that a million lines take as little time as possible.
FAST_SHAPE = Shape(slots=256, step_seconds=0.02, seconds_per_prompt_token=0.000_001)
OUTPUT_TOKENS = 2
SMALL_BATCH_LINES = 10
IMAGE_BYTES = 75_000


async def million_lines(
    stack: Stack, lines: int = 1_000_000, suffix: str = ".jsonl"
) -> list[Figure]:
    """Check that every line runs once, that time grows linearly, and that memory stays small."""
    name = f"Simulated, {lines:,} rows of {suffix}"
    engine = await stack.simulator(FAST_SHAPE)
    api, processes = await stack.fleet(engine)
    tenth_seconds = await _BatchCommand(stack, api, _questions(lines // 10), suffix).run()
    command = _BatchCommand(stack, api, _questions(lines), suffix)
    async with session() as http:
        before = (await read_metrics(http, engine)).generation_tokens
        async with asyncio.TaskGroup() as tasks:
            seconds = tasks.create_task(command.run())
            small_seconds = await _time_small_batch(http, api)
        generated = (await read_metrics(http, engine)).generation_tokens - before
    executions = round(generated / OUTPUT_TOKENS) - SMALL_BATCH_LINES
    return [
        Figure.exactly(f"{name}: correct answers", command.correct_answers(), lines),
        Figure.exactly(f"{name}: executions in the engine", executions, lines),
        Figure(f"{name}: time", seconds.result(), SECONDS),
        Figure(
            f"{name}: time relative to a tenth of the lines",
            seconds.result() / tenth_seconds,
            TIMES,
            maximum=11,
        ),
        Figure(
            f"{name}: time for a ten-line batch sent meanwhile", small_seconds, SECONDS, maximum=5
        ),
        *_memory_figures(name, processes, command),
    ]


async def update(stack: Stack, count: int = 100_000) -> list[Figure]:
    """Edit, move and add a third of a percent of the rows each, and count what `--update` runs."""
    engine = await stack.simulator(FAST_SHAPE)
    api, _ = await stack.fleet(engine)
    prompts, changes, rng = [f"Question {n}" for n in range(count)], count // 300, random.Random(0)

    def command() -> _BatchCommand:
        rows = ({"row": number, "prompt": prompt} for number, prompt in enumerate(prompts))
        return _BatchCommand(stack, api, rows, ".parquet")

    full_seconds = await command().run("--temperature=0", "--update")
    for index in rng.sample(range(count), changes):
        prompts[index] += ", edited"
    for number in range(changes):
        prompts.insert(rng.randrange(count), prompts.pop(rng.randrange(count)))
        prompts.insert(rng.randrange(count), f"New question {number}")
    async with session() as http:
        before = (await read_metrics(http, engine)).generation_tokens
        seconds = await (second := command()).run("--temperature=0", "--update")
        generated = (await read_metrics(http, engine)).generation_tokens - before
    name = f"Simulated, an update of {count:,} rows"
    return [
        Figure.exactly(f"{name}: correct answers", second.correct_answers(), len(prompts)),
        Figure.exactly(f"{name}: executions", round(generated / OUTPUT_TOKENS), 2 * changes),
        Figure(f"{name}: time", seconds, SECONDS),
        Figure(f"{name}: time relative to the full run", seconds / full_seconds, TIMES),
    ]


async def image_batch(stack: Stack) -> list[Figure]:
    api, processes = await stack.fleet(await stack.simulator(FAST_SHAPE))
    command = _BatchCommand(stack, api, _image_chats(10_000))
    await command.run()
    name = f"Simulated, 10,000 image chats in {command.source.stat().st_size / 1e9:.2f} GB"
    return _memory_figures(name, processes, command)


class _BatchCommand:
    """A `stoker batch` process that is given these rows, all of which must succeed."""

    def __init__(
        self, stack: Stack, api: str, rows: Iterable[Json], suffix: str = ".jsonl"
    ) -> None:
        self.source = stack.folder / f"rows{suffix}"
        self._output = stack.folder / f"answers{suffix}"
        self.peak_mb = 0.0
        self._api = api
        self._log = stack.folder / "command.log"
        with (lines := self.source.with_suffix(".jsonl")).open("wb") as file:
            file.writelines(orjson.dumps(row) + b"\n" for row in rows)
        if suffix == ".parquet":  # With pyarrow's defaults, a million rows are one row group.
            pyarrow.parquet.write_table(pyarrow.json.read_json(lines), self.source)

    async def run(self, *flags: str) -> float:
        """Run the command to its end, and return the seconds that it took."""
        args = ["batch", str(self.source), f"-o{self._output}", f"--url={self._api}"]
        args += [*(flags or ["--overwrite"]), f"--max-tokens={OUTPUT_TOKENS}"]
        started = time.monotonic()
        argv = [sys.executable, "-P", "-m", "cli", *args]
        async with Child("The command", argv, log=self._log) as command:
            while command.running:
                self.peak_mb = max(self.peak_mb, peak_megabytes(command))
                await asyncio.sleep(0.1)
            if command.process.returncode:
                command.check()
        return time.monotonic() - started

    def correct_answers(self) -> int:
        return sum(
            row["row"] == number and row["text"] == text.answer(row["prompt"], OUTPUT_TOKENS)
            for number, row in enumerate(self._output_rows())
        )

    def _output_rows(self) -> Iterator[Json]:
        if self._output.suffix == ".parquet":
            for batch in pyarrow.parquet.ParquetFile(self._output).iter_batches():
                yield from batch.to_pylist()
        else:
            with self._output.open("rb") as lines:
                yield from map(orjson.loads, lines)


async def _time_small_batch(http: aiohttp.ClientSession, api: str) -> float:
    """Wait until the large batch is well under way, then time a small batch."""
    await until(lambda: has_work(http, api), poll_seconds=1)
    await asyncio.sleep(10)
    started = time.monotonic()
    bodies = [{"prompt": "?", "max_tokens": OUTPUT_TOKENS}] * SMALL_BATCH_LINES
    results = [each async for each in run_batch(http, api, bodies)]
    if len(results) != SMALL_BATCH_LINES:
        raise RuntimeError(f"The small batch has {len(results)} results: {results}")
    return time.monotonic() - started


def _memory_figures(name: str, processes: dict[str, Child], command: _BatchCommand) -> list[Figure]:
    peaks = {process: peak_megabytes(child) for process, child in processes.items()}
    return [
        Figure(
            f"{name}: peak memory, {process}",
            peak,
            MEGABYTES,
            maximum=200 if process == "Redis" else 300,
        )
        for process, peak in (peaks | {"`stoker batch`": command.peak_mb}).items()
    ]


def _questions(count: int) -> Iterable[Json]:
    """Twenty questions on each document, as far apart as can be, so the batch has to be sorted."""
    for number in range(count):
        document = f"Document {number % max(1, count // 20)}".ljust(MIN_PREFIX_CHARACTERS + 8, ".")
        yield {"row": number, "prompt": f"{document} Question {number}"}


def _image_chats(count: int) -> Iterable[Json]:
    rng = random.Random(0)
    for number in range(count):
        url = "data:image/jpeg;base64," + base64.b64encode(rng.randbytes(IMAGE_BYTES)).decode()
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "?"}]
        yield {"row": number, "messages": [{"role": "user", "content": content}]}

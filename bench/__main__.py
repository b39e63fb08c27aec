"""Runs the benchmarks, and writes a table and a chart. The status is 1 if a target is missed."""

import argparse
import logging
import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import uvloop
from pydantic import TypeAdapter, ValidationError

from bench import backlogs, soak
from bench.catalogue import BENCHMARKS, ONCE, Benchmark
from bench.chaos.run import chaos
from bench.chart import chart
from bench.figures import HEADING, Figure, sum_up
from bench.race import latency
from bench.race.trace import read_trace
from bench.stack import Stack
from shared.errors import FatalError
from shared.setting_types import ServerUrl

log = logging.getLogger("bench")

T = TypeVar("T")


async def _run(benchmarks: dict[str, Benchmark], repeats: int, out: Path) -> bool:
    figures: list[Figure] = []
    print(HEADING, flush=True)
    for name, benchmark in benchmarks.items():
        log.info("Running %s.", name)
        summed = sum_up([await _once(benchmark) for _ in range(1 if name in ONCE else repeats)])
        print(*summed, sep="\n", flush=True)
        _write(out, figures := figures + summed)
    log.info("The results are in %s.", out)
    return all(figure.met for figure in figures)


async def _once(benchmark: Benchmark) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        async with Stack(Path(folder)) as stack:
            return await benchmark(stack)


def _write(out: Path, figures: list[Figure]) -> None:
    (out / "table.md").write_text("\n".join((HEADING, *map(str, figures), "")))
    if picture := chart(figures):
        (out / "chart.svg").write_text(picture)


def _file(read: Callable[[Path], T]) -> Callable[[str], T]:
    def argument(path: str) -> T:
        try:
            return read(Path(path))
        except (OSError, ValueError) as error:
            raise argparse.ArgumentTypeError(error) from error

    return argument


def _url(given: str) -> str:
    try:
        return TypeAdapter(ServerUrl).validate_python(given)
    except ValidationError as error:
        raise argparse.ArgumentTypeError("expected a URL such as http://gpu:8000") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    names = (
        f"of {', '.join(BENCHMARKS)}, gsm8k, trace, chaos, soak; by default all but the last two"
    )
    parser.add_argument("names", nargs="*", help=names)
    parser.add_argument(
        "--engine", type=_url, help="the URL of a vLLM of your own, to run `chats` on alone"
    )
    parser.add_argument("--repeats", type=int, default=3, help="3 by default")
    parser.add_argument("--out", type=Path, default="results", help="results/ by default")
    parser.add_argument(
        "--prompts", type=_file(backlogs.read_questions), help="GSM8K's test.jsonl, for gsm8k"
    )
    parser.add_argument("--trace", type=_file(read_trace), help="Azure's trace of chats, for trace")
    parser.add_argument("--seed", type=int, default=1, help="for chaos")
    return parser


def _chosen(options: argparse.Namespace) -> dict[str, Benchmark]:
    known = dict(BENCHMARKS)
    if options.prompts:
        known["gsm8k"] = partial(backlogs.real_vllm, questions=options.prompts)
    if options.trace:
        known["trace"] = partial(latency.traced, trace=options.trace)
    if options.engine:
        known = {"chats": partial(latency.everyone, url=options.engine)}
    elif options.names:
        known |= {"chaos": partial(chaos, seed=options.seed), "soak": soak.soak}
    elif not (options.prompts and options.trace):
        print("gsm8k is left out without PROMPTS=FILE, and trace without TRACE=FILE.\n")
    if unknown := set(options.names) - set(known):
        raise FatalError(
            f"Cannot run {', '.join(sorted(unknown))}. --help lists the names; gsm8k needs "
            "--prompts, trace needs --trace, and --engine runs only chats."
        )
    if options.repeats < 1:
        raise FatalError("--repeats must be at least 1.")
    return {name: known[name] for name in options.names or known}


def main() -> None:
    options = _parser().parse_args()
    logging.basicConfig(format="%(message)s")
    for name in ("bench", "cli.install"):
        logging.getLogger(name).setLevel(logging.INFO)
    # A flood has a socket open for every request.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        chosen = _chosen(options)
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "table.md").touch()  # If that cannot be written, say so now.
        sys.exit(0 if uvloop.run(_run(chosen, options.repeats, options.out)) else 1)
    except (FatalError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

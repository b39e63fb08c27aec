"""Runs the benchmarks, and writes a table and a chart. Exits with 1 if a target is missed."""

import argparse
import logging
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import uvloop
from pydantic import TypeAdapter, ValidationError

from bench import catalogue
from bench.catalogue import (
    BENCHMARKS,
    CHAOS_RUNS,
    DEFAULT_SET,
    NEVER_REPEATED,
    PUBLIC_FILES,
    Benchmark,
)
from bench.chart import chart
from bench.figures import HEADING, Figure, combine_repeats
from bench.stack import Stack
from shared.errors import FatalError
from stoker.settings import ServerUrl

log = logging.getLogger("bench")

T = TypeVar("T")


async def _run(benchmarks: dict[str, Benchmark], repeats: int, out: Path) -> bool:
    """Run the benchmarks in turn, and return whether every target is met."""
    figures: list[Figure] = []
    minutes: dict[str, float] = {}
    print(HEADING, flush=True)
    for name, benchmark in benchmarks.items():
        log.info("Running %s.", name)
        started, count = time.monotonic(), 1 if name in NEVER_REPEATED else repeats
        new_figures = combine_repeats([await _run_once(benchmark) for _ in range(count)])
        minutes[name] = (time.monotonic() - started) / 60
        print(*new_figures, sep="\n", flush=True)
        log.info("%s took %.1f minutes.", name, minutes[name])
        figures += new_figures
        _write_results(out, figures, minutes)  # After each benchmark, in case a later one fails.
    print(f"\n{_durations_table(minutes)}", flush=True)
    log.info("The results are in %s.", out)
    return all(figure.met for figure in figures)


async def _run_once(benchmark: Benchmark) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        async with Stack(Path(folder)) as stack:
            return await benchmark(stack)


def _write_results(out: Path, figures: list[Figure], minutes: dict[str, float]) -> None:
    lines = (HEADING, *map(str, figures), "", _durations_table(minutes), "")
    (out / "table.md").write_text("\n".join(lines))
    if svg := chart(figures):
        (out / "chart.svg").write_text(svg)


def _durations_table(minutes: dict[str, float]) -> str:
    rows = minutes | {"Total": sum(minutes.values())}
    lines = (f"| {name} | {value:.1f} |" for name, value in rows.items())
    return "\n".join(("| Benchmark | Minutes |", "| --- | --- |", *lines))


def _file_argument(read: Callable[[Path], T]) -> Callable[[str], T]:
    def argument(path: str) -> T:
        try:
            return read(Path(path))
        except (OSError, ValueError) as error:
            raise argparse.ArgumentTypeError(error) from error

    return argument


def _url_argument(given: str) -> str:
    try:
        return TypeAdapter(ServerUrl).validate_python(given)
    except ValidationError as error:
        raise argparse.ArgumentTypeError("expected a URL such as http://gpu:8000") from error


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    need_files = [name for file in PUBLIC_FILES.values() for name in file.benchmarks]
    names = (
        f"`all`, or any of {', '.join([*BENCHMARKS, *need_files, *CHAOS_RUNS])}. A word such as "
        "`cold-start` that is not itself a name stands for every name that begins with it. With "
        "no names, the README's figures are measured, which takes under 30 minutes on two cores"
    )
    parser.add_argument("names", nargs="*", help=names)
    parser.add_argument(
        "--engine",
        type=_url_argument,
        help="the URL of an idle vLLM; only `chats` is run, on that engine",
    )
    parser.add_argument(
        "--repeats", type=int, default=1, help="runs of each benchmark; 1 by default"
    )
    parser.add_argument("--out", type=Path, default="results", help="results/ by default")
    for flag, file in PUBLIC_FILES.items():
        purpose = f"{file.description}, for {' and '.join(file.benchmarks)}"
        parser.add_argument(f"--{flag}", type=_file_argument(file.read), help=purpose)
    parser.add_argument("--seed", type=int, default=1, help="the seed of chaos's work and faults")
    return parser


def select(options: argparse.Namespace) -> dict[str, Benchmark]:
    """Return the benchmarks that the command line asks for."""
    if options.repeats < 1:
        raise FatalError("--repeats must be at least 1.")
    from_files: dict[str, Benchmark] = {}
    for flag, file in PUBLIC_FILES.items():
        if contents := getattr(options, flag):
            from_files |= catalogue.with_input(file.benchmarks, contents)
    available = BENCHMARKS | from_files | catalogue.with_input(CHAOS_RUNS, options.seed)
    default = DEFAULT_SET | from_files
    if options.engine:
        available = default = catalogue.on_users_engine(options.engine)
    elif "all" in options.names:
        log.info("A benchmark that needs a public file is left out unless that file is given.")

    selected: dict[str, Benchmark] = {}
    for word in options.names:
        family = [name for name in available if word == "all" or name.startswith(f"{word}-")]
        if not (names := [word] if word in available else family):
            raise FatalError(
                f"Cannot run {word}. --help lists the names, and the files that some "
                "need. --engine runs only chats."
            )
        selected |= {name: available[name] for name in names}
    return selected or default


def main() -> None:
    options = build_parser().parse_args()
    logging.basicConfig(format="%(message)s")
    for name in ("bench", "cli.engines.install"):
        logging.getLogger(name).setLevel(logging.INFO)
    # A flood has a socket open for every request.
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    try:
        benchmarks = select(options)
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "table.md").touch()  # Fails now, and not after a benchmark, if read-only.
        sys.exit(0 if uvloop.run(_run(benchmarks, options.repeats, options.out)) else 1)
    except (FatalError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

import gc
import os
import random
import shutil
import signal
from itertools import cycle

import pytest
from hypothesis import HealthCheck, settings
from playwright.async_api import async_playwright

from bench.simulator.scheduler import Shape
from bench.simulator.server import Simulator
from cli import children
from cli.children import Child, free_port
from cli.machine_memory import available_bytes
from shared.store.partitions import Partitions
from tests.support.clients import STOKER, Api, running, until
from tests.support.fork_server import ForkingStack

pytest_plugins = ["tests.support.machine", "tests.support.real_vllm"]

MAX_WORKERS = 12
# For the one vLLM server that runs at a time, and for the operating system.
RESERVED_BYTES = 4_800_000_000
# For a pytest worker and its test's processes: 0.4 GB for most tests, and 0.7 GB with Chromium.
BYTES_PER_WORKER = 700_000_000

# Hypothesis tries the same examples on every run, so that results are repeatable.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.released.loader")

gc.set_threshold(10_000)  # Collect garbage less often, to save CPU.

# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The same holds for SIGHUP under `nohup`. Commands do not inherit a handler that does nothing.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

# A port stays free between `free_port()` and the server's bind, so two pytest workers could pick
# the same port. Each worker therefore gets its own range, below the range that `stoker up` uses.
_FIRST_PORT = 10_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
children._PORTS = cycle(random.sample(range(_FIRST_PORT, _FIRST_PORT + 500), 500))


def pytest_xdist_auto_num_workers():
    """Use three workers per core, since most tests mainly wait, but no more than fit in memory.

    On two cores, that gives four workers with 8 GB, and six with 10 GB or more.
    """
    fit_in_memory = (available_bytes() - RESERVED_BYTES) // BYTES_PER_WORKER
    return max(1, min(3 * os.cpu_count(), fit_in_memory, MAX_WORKERS))


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no worker is left running one alone at the end."""
    items.sort(key=lambda item: not any(map(item.get_closest_marker, ("vllm", "long"))))


def pytest_collection_finish():
    gc.freeze()  # Stop the garbage collector from scanning the million objects made by imports.


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    for name in [name for name in os.environ if name.startswith("STOKER_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def stack(tmp_path):
    """Starts and stops the test's processes. A traceback in any of their logs fails the test.

    vLLM's log is left out: when vLLM is stopped, its API server may report the engine as dead.
    """
    async with ForkingStack(tmp_path) as stack:
        yield stack
    for log in set(tmp_path.glob("*-*.log")) - set(tmp_path.glob("vllm-*.log")):
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
async def redis(stack):
    return await stack.redis()


@pytest.fixture
async def store(stack, redis):
    """The one partition of a single Redis. `store.partitions` has what spans partitions."""
    async with Partitions(stack.redis_url) as partitions, running(partitions.first.pubsub.run()):
        partitions.first.partitions = partitions
        yield partitions.first


@pytest.fixture
async def engine(stack):
    """The vLLM simulator. It runs in the test's process, so the test can inject faults."""
    simulator = Simulator(Shape(slots=256, step_seconds=0.005))
    simulator.url = await stack.enter_async_context(simulator.serving(free_port()))
    return simulator


@pytest.fixture
async def worker(stack, redis, engine):
    return await stack.worker(engine.url)


@pytest.fixture
async def api(stack, redis):
    """An API with no worker behind it."""
    return await Api.start(stack)


@pytest.fixture
async def fleet(worker, api):
    """An API with one worker ready, on the simulator."""
    await api.until_workers(1)
    return api


@pytest.fixture
def up(stack, tmp_path):
    """A function that runs `stoker up`, waits until it is ready, and returns a client."""

    async def start(*arguments, program=STOKER):
        port = free_port()
        command = [program, "up", f"--port={port}", f"--data-dir={tmp_path}/data", *arguments]
        child = Child("stoker up", command, log=tmp_path / f"up-{port}.log")
        api = await stack.enter_async_context(Api(f"http://127.0.0.1:{port}"))
        api.child = await stack.enter_async_context(child)
        await until(lambda: child.check() or "Stoker is ready" in child.log.read_text())
        return api

    return start


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield await browser.new_page()
        await browser.close()

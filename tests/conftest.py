import os

import pytest

from bench.simulator.scheduler import Shape
from bench.simulator.server import Simulator
from bench.stack import Stack
from cli.children import free_port
from shared.store import Store
from tests.driving import Api, running


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STOKER_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def stack(tmp_path):
    async with Stack(tmp_path) as stack:
        yield stack
    for log in tmp_path.glob("*-*.log"):
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
async def redis(stack):
    return await stack.redis()


@pytest.fixture
async def store(stack, redis):
    async with Store(stack.redis_url) as store, running(store.channels.run()):
        yield store


@pytest.fixture
async def engine(stack):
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

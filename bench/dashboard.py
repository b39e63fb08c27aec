"""What an open dashboard costs a fleet that has a very long queue."""

import asyncio
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import mean

from bench import scale
from bench.client import load_of, session
from bench.figures import SHARE, SPEED, Figure
from bench.processes import CpuMeter
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from cli.children import Child
from shared.store import Store

TOKENS = 100
RUN_UP, HEAT = 15, 30  # seconds
# Whether the page is open in each heat. This order cancels a steady drift.
HEATS = (False, True, True, False) * 3


@dataclass(frozen=True, slots=True)
class _Heat:
    speed: float
    cores: dict[str, float]


async def dashboard(stack: Stack, queued: int = 1_000_000) -> list[Figure]:
    """The browser is a real one, and shares the machine."""
    from playwright.async_api import async_playwright  # No other benchmark needs it installed.

    parts = {"Redis": await stack.redis()}
    parts["the API"], api = await stack.api(model=(MODEL,))
    async with Store(stack.redis_url) as store:
        await scale.fill(store, queued, TOKENS)
    await stack.worker(engine := await stack.simulator(Shape()))
    await asyncio.sleep(RUN_UP)

    heats: dict[bool, list[_Heat]] = {False: [], True: []}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        for is_open in HEATS:
            await page.goto(api if is_open else "about:blank")
            if is_open:
                await page.locator("#jobs li").first.wait_for()
            heats[is_open].append(await _heat(engine, parts))
        await browser.close()

    name = f"Simulated, a dashboard over {queued:,} queued jobs"
    closed, opened = ([heat.speed for heat in heats[is_open]] for is_open in (False, True))
    figures = [
        Figure(f"{name}: while closed", mean(closed), SPEED, spread=(min(closed), max(closed))),
        Figure(f"{name}: while open", mean(opened), SPEED, spread=(min(opened), max(opened))),
        Figure(f"{name}: open beside closed", mean(opened) / mean(closed), SHARE, least=0.99),
    ]
    for part in parts:
        without, with_it = (
            mean(heat.cores[part] for heat in heats[each]) for each in (False, True)
        )
        figures.append(Figure(f"{name}: its share of a core in {part}", with_it - without, SHARE))
    return figures


async def _heat(engine: str, parts: Mapping[str, Child]) -> _Heat:
    async with session() as http:
        before, began, meter = await load_of(http, engine), time.monotonic(), CpuMeter(parts)
        await asyncio.sleep(HEAT)
        tokens = (await load_of(http, engine)).generation_tokens - before.generation_tokens
        return _Heat(tokens / (time.monotonic() - began), meter.cores())

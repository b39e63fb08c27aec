"""Waits for a condition in another process, which has no event to await."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any


async def until(condition: Callable[[], object], poll_seconds: float | None = None) -> Any:
    """Poll `condition`, which may be async, until its value is true, and return the value.

    Without `poll_seconds`, the pause between polls grows from 10 to 100 ms. There is no timeout.
    """
    pause = 0.01
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        pause = poll_seconds or min(pause + 0.002, 0.1)
        await asyncio.sleep(pause)

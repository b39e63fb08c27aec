"""The signals that stop a command."""

import asyncio
import signal
from collections.abc import Callable


def call_on_stop_signals(callback: Callable[[], None]) -> None:
    """Have the running event loop call `callback` on Ctrl-C, SIGTERM and SIGHUP."""
    for number in (signal.SIGINT, *_termination_signals()):
        asyncio.get_running_loop().add_signal_handler(number, callback)


def treat_termination_as_ctrl_c() -> None:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP too, so that the command cleans up."""
    for number in _termination_signals():
        signal.signal(number, signal.default_int_handler)


def _termination_signals() -> list[signal.Signals]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGTERM] if is_under_nohup else [signal.SIGTERM, signal.SIGHUP]

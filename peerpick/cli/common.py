"""What the commands share."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

_OPEN_FILES = 10_000


@contextmanager
def one_line(*kinds: type[Exception], exit_code: int = 1) -> Iterator[None]:
    """End the command with these errors' message, in place of a traceback."""
    try:
        yield
    except kinds as error:
        click.echo(f"Error: {error}", err=True)
        raise click.exceptions.Exit(exit_code) from error


def on_signals(action: Callable[[], object], *names: str) -> None:
    """Have the running loop call `action` on each of these signals that this system has."""
    import asyncio

    loop = asyncio.get_running_loop()
    for name in names:
        if hasattr(signal, name):
            # Not the loop's own add_signal_handler, which Windows lacks.
            signal.signal(getattr(signal, name), lambda *_: loop.call_soon_threadsafe(action))


async def until_stopped() -> None:
    """Wait for Ctrl-C or SIGTERM."""
    import asyncio

    stopped = asyncio.Event()
    on_signals(stopped.set, "SIGINT", "SIGTERM")
    await stopped.wait()


def allow_more_open_files() -> None:
    """Each attempt in flight takes a socket, and the usual soft limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

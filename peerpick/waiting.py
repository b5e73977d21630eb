"""Waiting, in turn, for a peer to come free."""

import asyncio
from contextlib import suppress
from typing import Any

from peerpick.errors import PeersBusy
from peerpick.lease import Lease
from peerpick.pool import Pool
from peerpick.request import Request, Waiter

# The pool wakes a waiter when a lease is settled. Nothing announces that `among` has changed,
# that a lease was collected or that an idle pool's back-off has ended, so waiters also look again.
_LOOK_AGAIN = 0.5


async def acquire(pool: Pool, request: Request, outage_wait: float) -> Lease[Any]:
    """Wait as long as peers are at their limit, but only `outage_wait` while all are failing."""
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    waiter = Waiter(request, lambda: loop.call_soon_threadsafe(woken.set))
    give_up_at = loop.time() + outage_wait
    try:
        while True:
            try:
                return pool.claim(waiter)
            except PeersBusy as busy:
                if busy.retry_after is None:
                    give_up_at = loop.time() + outage_wait
                elif loop.time() + busy.retry_after > give_up_at:
                    raise
                pause = min(busy.retry_after or _LOOK_AGAIN, _LOOK_AGAIN)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await woken.wait()
            woken.clear()
    except BaseException:
        pool.leave_queue(waiter)
        if waiter.lease is not None:
            waiter.lease.cancel()
        raise

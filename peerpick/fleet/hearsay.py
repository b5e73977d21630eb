"""What one member tells the others, and how far they believe it.

Hearsay is a bounded prior. It applies only to peers that a picker has not yet heard from, and the
first answer of its own counts for at least as much. Members pass on only what they saw themselves,
so a rumour cannot circulate.

The members' figures for a peer are combined by their lower median. A member who calls a slow peer
fast then costs each listener one attempt, and one who calls a fast peer slow is outvoted by any
single honest member.
"""

from collections.abc import Iterable
from heapq import nsmallest
from math import log
from statistics import median_low
from typing import Any

from peerpick.picker import Picker
from peerpick.snapshot import key_of

Report = dict[str, float]
"""The expected cost in seconds of each peer, by its key."""

MOST_PEERS = 256
# No peer is believed slower than e^1.5 times the median peer, so each keeps a chance of a try.
_WORST = 1.5
# Each listener mishears a little, so that a crowd of newcomers does not rush the same peer.
_SCATTER = 0.3
_VARIANCE_OF_ONE_REPORT, _LEAST_VARIANCE = 0.3**2, 0.1**2


def report_of(picker: Picker[Any]) -> Report:
    pool = picker.pool
    with pool.lock:
        costs = {
            peer: picker.timeout if record.health.sleeps else record.idle_cost()
            for peer, record in pool.roster.records.items()
            if record.latency.answers or record.health.sleeps
        }
    return {
        key_of(peer): costs[peer] for peer in nsmallest(MOST_PEERS, costs, key=costs.__getitem__)
    }


def hear(picker: Picker[Any], reports: Iterable[Report]) -> None:
    levels: dict[str, list[float]] = {}
    for report in reports:
        for key, cost in report.items():
            levels.setdefault(key, []).append(log(cost))
    heard = {peer: found for peer in picker.peers if (found := levels.get(key_of(peer)))}
    if not heard:
        return
    # Measured from the middle of the field, which no one member can move far.
    worst = median_low(map(median_low, heard.values())) + _WORST

    pool = picker.pool
    with pool.lock:
        for peer, found in heard.items():
            record = pool.roster.records.get(peer)
            if record is None or record.plays:
                continue
            model = record.latency
            model.level = min(median_low(found), worst) + pool.policy.rng.gauss(0, _SCATTER)
            model.variance = max(_VARIANCE_OF_ONE_REPORT / len(found), _LEAST_VARIANCE)
            if not model.samples:
                pool.estimates.latency.add_peer(model.level)
            # Hearing it again is no reason to put off seeing for oneself.
            model.conclude(model.seen_at if model.samples else pool.estimates.picks)
            pool.policy.revised(record)

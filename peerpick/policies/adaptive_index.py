"""How optimistic to be about a peer: the index that `adaptive` plays the lowest of.

AUER subtracts one radius, fixed in advance, from every mean. Here each way in which a peer might be
better than it looks is a *hope*: a lower cost, and the odds that it is the true one. Trying the peer
risks its expected cost once, and if the hope is right it pays off for the next H picks. That breaks
even against a rival whose cost is

    index = (expected cost + H · odds · hope) / (1 + H · odds)

which is the Gittins index of an arm with two outcomes. For a hope that builds up while a peer goes
unobserved, H is half the time since it was last seen: what waiting that long again would lose.
"""

from dataclasses import dataclass
from math import exp, inf, log, sqrt

from peerpick.estimates import PeerRecord, PoolEstimates
from peerpick.latency import SPELL

_FIRST_HORIZON = 300.0
_RADIUS = 0.4
_NEW_GAIN = 1.0
_JUMP_LUCK = 0.05
_JUMP_GAIN = 0.7
_PENDING = 0.1
_OUTAGE = 40.0
_UNLUCKY = 0.3
_RETRY_AT_LATEST = 150
_RETURN = 0.5


def break_even(cost: float, hope: float, weight: float) -> float:
    return (cost + weight * hope) / (1 + weight)


@dataclass(slots=True)
class Outlook:
    """What the hopes of all peers have in common, as of the last review."""

    pool: PoolEstimates
    best: float = inf
    horizon: float = _FIRST_HORIZON
    radius: float = 1.0
    jump_rate: float = 0.0
    eagerness: float = 1.0
    on_duplicates: bool = False

    def review(self, best: float) -> None:
        pool = self.pool
        self.best = best
        self.jump_rate = pool.latency.jump_rate
        # A run is as likely to go on for as long again as not, but what is learned goes stale.
        self.horizon = self.eagerness / (1 / (pool.picks + _FIRST_HORIZON) + self.jump_rate)
        self.radius = _RADIUS * sqrt(2 * log(1 + self.horizon))

    def untried(self) -> float:
        """A new peer beats the best of k with odds of 1 to k, and by less the more k there are."""
        pool = self.pool
        if self.best == inf:
            return 0.0
        tried = max(1, len(pool.known))
        hope = self.best * exp(-_NEW_GAIN * sqrt(pool.latency.spread) / tried**0.7)
        cost = max(exp(pool.latency.level + pool.latency.spread / 2), self.best)
        if not self.on_duplicates:
            cost += pool.timeout * pool.dead_share
        return break_even(cost, hope, self.horizon / tried)

    def index(self, record: PeerRecord, size: float | None = None) -> float:
        latency, pick = record.latency, self.pool.picks
        cost = record.cost(size, 0)
        if record.health.failures or record.health.sleeps:
            return self._failing(record, cost)
        if not latency.samples:
            return break_even(cost, self.untried(), 1 / (record.plays or 1))
        mean, age = latency.mean(0, size), pick - latency.seen_at
        # The estimate may be off by noise, or have drifted. This much is AUER's radius.
        lowest = mean * exp(-self.radius * sqrt(min(latency.doubt(pick, size), 1.0)))
        wait = self.eagerness * age / 2
        if surprise := latency.surprise:
            # Of the two levels that it may be at, hope for the lower.
            steady = mean * (1 + surprise.odds) / (1 + surprise.odds * exp(surprise.shift))
            if surprise.shift > 0:
                weight = _PENDING * self.horizon / surprise.odds + wait * age / SPELL
                lowest = min(lowest, break_even(mean, steady, weight))
            else:
                hope = steady * exp(surprise.shift)
                lowest = min(lowest, break_even(mean, hope, self.horizon * surprise.odds))
        if mean > self.best:
            # It may have jumped to the top, or its only sample may have been an outlier.
            weight = wait * min(1.0, age * self.jump_rate) * _JUMP_LUCK
            if latency.answers == 1:
                weight += self.horizon * self.pool.latency.outliers * _UNLUCKY * self.best / mean
            lowest = min(lowest, break_even(mean, _JUMP_GAIN * self.best, weight))
            # A slow spell may be over. The longer it has lasted, the longer it will.
            if latency.former_level is not None:
                odds = age / (latency.seen_at - latency.jumped_at + SPELL)
                former = mean * exp(latency.former_level - latency.level)
                lowest = min(lowest, break_even(mean, former, 2 * _RETURN * wait * odds))
        return cost * lowest / mean if not record.reliability.failures else cost - mean + lowest

    def _failing(self, record: PeerRecord, cost: float) -> float:
        """It may be back, but finding that it is not costs a timeout."""
        reliability = record.reliability
        age = self.pool.picks - reliability.failed_at
        lasted = reliability.failed_at - reliability.failing_since
        answered = record.latency.answers > 0
        if not answered:
            cost = self.untried()
        elif self.on_duplicates:
            return 0.8 * record.latency.mean()
        if age > max(_RETRY_AT_LATEST, lasted / (4 if answered else 1)):
            return 0.95 * cost
        odds = age / (lasted + _OUTAGE)
        risk = self.best if self.on_duplicates else self.pool.timeout
        return break_even(risk + cost, cost, self.eagerness * age / 2 * odds)

"""The default policy: AUER's optimism over the awake set, with its scale learned from the data.

It plays the awake peer with the lowest optimistic cost, which `adaptive_index` derives. This file
keeps the peers in that order, so that a pick looks at only the first few, and adds what cannot wait
for a review: attempts in flight, and silence.
"""

from bisect import insort
from collections.abc import Iterable, Sequence
from itertools import islice
from math import exp, inf
from random import Random
from typing import Any

from peerpick.estimates import PeerRecord, PoolEstimates
from peerpick.outcome import Outcome
from peerpick.policies.adaptive_index import Outlook
from peerpick.policies.base import Awake, Choice, Policy
from peerpick.policies.thrifty import Thrifty

_SHORT = 4.0
_PLENTY = 8.0
_URGENT = 1.0
_UNTRIED_FIRST = 0.0
_LATE = 2.0  # deviations
_SILENCE_PRICE = 4.0
_EXTERNALITY = 1.0
_SCOUT_EAGERNESS = 30.0
_MOST_COMPARED = 64


class Adaptive(Policy):
    """Needs no tuning. Under a budget, or given the caller's own rewards, it plays as `Thrifty`."""

    def attach(self, pool: PoolEstimates, rng: Random) -> None:
        super().attach(pool, rng)
        self._outlook = Outlook(pool)
        self._scouting = Outlook(pool, on_duplicates=True)
        self._index: dict[PeerRecord, float] = {}
        self._order: list[PeerRecord] = []
        """The peers that have been tried, by index."""
        self._untried: dict[PeerRecord, float] = {}
        """Each with a random place in the queue, so that clients do not all try the same ones."""
        self._queue: list[PeerRecord] = []
        self._untried_index = 0.0
        self._review_at = 0
        self._scout_at = 0
        self._thrifty: Thrifty | None = None
        if pool.budget is not None:
            self._hand_over()

    def choose_one(self, awake: Awake) -> Choice:
        if self._thrifty is not None:
            return self._thrifty.choose_one(awake)
        pool = self.pool
        if pool.picks >= self._review_at:
            self._review()
        if pool.request_size is not None and pool.latency.sizes.count:
            return Choice(self._best_for_size(awake, pool.request_size))
        best, lowest, index = None, inf, self._index
        for record in self._order if 4 * len(awake) > len(index) else self._in_order(awake):
            cost = index[record]
            if cost >= lowest:
                break
            if record in awake:
                if record.in_flight:
                    cost = max(cost, self._busy_cost(record, None))
                if cost < lowest:
                    best, lowest = record, cost
        if self._untried and self._untried_index < lowest:
            best = self._next_untried(awake) or best
        assert best is not None
        return Choice(best)

    def choose(self, awake: Awake, k: int) -> list[Choice]:
        return self._thrifty.choose(awake, k) if self._thrifty else super().choose(awake, k)

    def _in_order(self, awake: Awake) -> Iterable[PeerRecord]:
        if 4 * len(awake) > len(self._index):
            return (record for record in self._order if record in awake)
        return sorted(filter(self._index.__contains__, awake), key=self._index.__getitem__)

    def _best_for_size(self, awake: Awake, size: float) -> PeerRecord:
        """The order is for a request of the mean size, so this one needs its own comparison."""
        records = list(islice(self._in_order(awake), _MOST_COMPARED))
        outlook = Outlook(self.pool)
        outlook.review(_lowest_cost(records, size))
        costs = {
            r: self._busy_cost(r, size) if r.in_flight else outlook.index(r, size) for r in records
        }
        best = min(costs, key=costs.__getitem__, default=None)
        if self._untried and (
            best is None
            or self._untried_index / self._outlook.best < costs[best] / outlook.best
            or not self.pool.known
        ):
            best = self._next_untried(awake) or best
        assert best is not None
        return best

    def _busy_cost(self, record: PeerRecord, size: float | None) -> float:
        """No optimism here: what there is to learn, the attempts in flight will teach."""
        latency, load, pool = record.latency, record.in_flight, self.pool
        if not latency.answers or record.health.failures:
            return record.cost(size) + pool.timeout * load
        # Joining a queue also delays the attempts that come after.
        cost = record.cost(size) * (
            1 + _EXTERNALITY * max(0.0, latency.crowding) * load / (load + 1)
        )
        if record.quiet_since is not None:
            late = (
                pool.now - record.quiet_since - latency.quantile(_LATE, load - 1, record.quiet_size)
            )
            if late > 0:
                cost += _SILENCE_PRICE * late
        return cost

    def _next_untried(self, awake: Awake) -> PeerRecord | None:
        untried, queue = self._untried, self._queue
        while queue and queue[-1] not in untried:
            queue.pop()
        if queue and queue[-1] in awake:
            record = queue.pop()
        elif found := [record for record in awake if record in untried]:
            record = self.rng.choice(found)
        else:
            return None
        del untried[record]
        self._place(record)
        return record

    def _review(self) -> None:
        """Work out every index afresh. Doing so once in about 2n picks costs each pick little."""
        outlook, picks = self._outlook, self.pool.picks
        outlook.review(_lowest_cost(self._order, None))
        self._index = {record: outlook.index(record) for record in self._order}
        self._order.sort(key=self._index.__getitem__)
        self._untried_index = outlook.untried()
        self._review_at = picks + min(2 * len(self._order) + 4, picks // 8 + 1)

    def _place(self, record: PeerRecord) -> None:
        order, index = self._order, self._index
        cost = self._outlook.index(record)
        if record in index:
            if order[0] is record and (len(order) == 1 or cost <= index[order[1]]):
                index[record] = cost
                return
            order.remove(record)
        index[record] = cost
        insort(order, record, key=index.__getitem__)

    # Learning

    def learn(self, record: PeerRecord, outcome: Outcome, choice: Choice | None) -> None:
        if outcome.rated and self._thrifty is None:
            self._hand_over()
        if self._thrifty is not None:
            return self._thrifty.learn(record, outcome, choice)
        if self._untried:
            self._untried.pop(record, None)
        self._place(record)

    def retract(self, record: PeerRecord, success: Outcome, choice: Choice | None) -> None:
        if self._thrifty is not None:
            return self._thrifty.retract(record, success, choice)
        self._place(record)

    def joined(self, record: PeerRecord) -> None:
        if self._thrifty is not None:
            return self._thrifty.joined(record)
        self._untried[record] = 0.0
        queue = self._queue
        if len(queue) > 2 * len(self._untried) + 16:
            queue[:] = dict.fromkeys(filter(self._untried.__contains__, queue))
        queue.append(record)
        other = self.rng.randrange(len(queue))
        queue[-1], queue[other] = queue[other], queue[-1]

    def left(self, record: PeerRecord) -> None:
        if self._thrifty is not None:
            return self._thrifty.left(record)
        self._untried.pop(record, None)
        if self._index.pop(record, None) is not None:
            self._order.remove(record)

    def _hand_over(self) -> None:
        self._thrifty = Thrifty()
        self._thrifty.attach(self.pool, self.rng)
        for record in sorted([*self._order, *self._untried], key=lambda record: record.number):
            self._thrifty.joined(record)
        self._order, self._index, self._untried, self._queue = [], {}, {}, []

    def dump(self, records: Sequence[PeerRecord]) -> Any:
        return None if self._thrifty is None else self._thrifty.dump(records)

    def load(self, records: Sequence[PeerRecord | None], state: Any, trust: float) -> None:
        if state is not None:
            if self._thrifty is None:
                self._hand_over()
            assert self._thrifty is not None
            self._thrifty.load(records, state, trust)

    # Racing

    def lead(self, awake: Awake) -> Choice:
        if self._thrifty is not None:
            return super().lead(awake)
        if self.pool.picks >= self._review_at:
            self._review()
        size = self.pool.request_size
        # With the allowance nearly spent, a lost request may have to wait out its timeout.
        unhedged = self.pool.timeout * max(0.0, 1 - self.pool.duplicates.tokens / _SHORT) ** 2
        best, lowest = None, inf
        for record in islice(self._in_order(awake), _MOST_COMPARED):
            if size is None and self._index[record] >= lowest:
                break
            if not (record.health.sleeps or record.health.failures):
                cost = self._busy_cost(record, size) if record.in_flight else record.cost(size)
                cost += unhedged * record.reliability.silence
                if cost < lowest:
                    best, lowest = record, cost
        pool = self.pool.latency
        if (
            self._untried
            and best
            and exp(pool.level + pool.spread / 2) + self.pool.timeout * self.pool.dead_share
            < lowest
            and size is None
        ):
            best = self._next_untried(awake) or best
        self._lead_cost = lowest
        return self.choose_one(awake) if best is None else Choice(best)

    def scout(self, awake: Awake) -> Choice | None:
        if self._thrifty is not None:
            return super().scout(awake)
        if self.pool.picks < self._scout_at:
            return None
        outlook = self._scouting
        outlook.eagerness = _SCOUT_EAGERNESS if self.pool.duplicates.tokens > _PLENTY else _URGENT
        outlook.review(self._outlook.best)
        idle = (r for r in islice(self._in_order(awake), _MOST_COMPARED) if not r.in_flight)
        hopes = {record: outlook.index(record) for record in idle}
        best = min(hopes, key=hopes.__getitem__, default=None)
        lowest = inf if best is None else hopes[best]
        if self._untried and outlook.untried() < min(
            lowest * (1 + _UNTRIED_FIRST), self._lead_cost
        ):
            if record := self._next_untried(awake):
                return Choice(record)
        if best is not None and lowest < self._lead_cost:
            return Choice(best)
        self._scout_at = self.pool.picks + len(hopes) // 2 + 2
        return None

    def backup(self, awake: Awake) -> Choice:
        if self._thrifty is not None:
            return super().backup(awake)
        return self.choose_one(awake)


def _lowest_cost(records: Iterable[PeerRecord], size: float | None) -> float:
    sound = (r for r in records if r.latency.answers and not (r.health.failures or r.health.sleeps))
    return min((record.cost(size, 0) for record in sound), default=inf)

"""The most reward per spend, with nothing to tune. `adaptive` hands over to this under a budget.

Each peer's index is (mean reward + radius) / mean spend. UCB-MB's radius assumes the worst about
rewards and spends; this one is built from the noise that was actually seen, so the units of both
drop out. It also widens while a peer goes unasked, and evidence is dropped once the peer's results
stop fitting it, so a change is followed.
"""

from collections.abc import Sequence
from heapq import nlargest
from math import inf, log, sqrt
from statistics import fmean
from typing import Any

from peerpick.estimates import PeerRecord
from peerpick.outcome import FAILURE, MISS, SUCCESS, Outcome
from peerpick.policies.base import Awake, Choice, Policy
from peerpick.policies.weights import saved_numbers
from peerpick.policies.yields import Yield

# A peer's own noise counts beside this many attempts' worth of the pool's.
_PRIOR_ATTEMPTS = 1.0
# A free peer is ranked as if it cost this share of the usual spend.
_LEAST_SPEND = 1e-9
_PATIENCE = 3000.0


class Thrifty(Policy):
    """Play the awake peers with the highest optimistic reward per spend.

    With no spend given, that is the highest reward. Where the caller gives a size and a spend but
    no reward, the reward is counted per byte.
    """

    def __init__(self) -> None:
        self._yields: dict[PeerRecord, Yield] = {}
        # Indices move slowly with time, so all are worked out only once in a pool's worth of picks.
        self._indices: dict[PeerRecord, float] = {}
        self._refresh_at = 0
        self._usual_reward, self._usual_spend, self._spread = 0.0, 1.0, 0.0

    def choose(self, awake: Awake, k: int) -> list[Choice]:
        if self.pool.picks >= self._refresh_at:
            self._refresh()
        chosen = nlargest(k, awake, key=self._indices.__getitem__)
        for record in chosen:
            self._yields[record].asked_at = self.pool.picks
            self._indices[record] = self._index(record, record.in_flight + 1)
        return [Choice(record) for record in chosen]

    def _index(self, record: PeerRecord, in_flight: int) -> float:
        known = self._yields[record]
        plays = known.attempts + known.blanks + in_flight
        if not plays:
            return inf
        if not self._spread:
            return -plays
        reward = known.reward / known.attempts if known.attempts else self._usual_reward
        spend = known.spend / known.attempts if known.reward or known.spend else self._usual_spend
        fair_share = (self.pool.picks + 1) / len(self._yields)
        doubt = 2 * log(1 + fair_share / plays) * self._noise(known) / plays
        staleness = (self.pool.picks - known.asked_at) / len(self._yields) / _PATIENCE
        radius = sqrt(doubt + self._spread * staleness)
        return (reward + radius) / max(spend, _LEAST_SPEND * self._usual_spend)

    def _noise(self, known: Yield) -> float:
        """The variance of one attempt's surplus at this peer."""
        prior = _PRIOR_ATTEMPTS * self._spread
        return (known.scatter + prior) / (max(known.attempts - 1, 0) + _PRIOR_ATTEMPTS)

    def _refresh(self) -> None:
        if tried := [known for known in self._yields.values() if known.attempts]:
            self._usual_reward = usual = fmean([y.reward / y.attempts for y in tried])
            self._usual_spend = fmean([y.spend / y.attempts for y in tried]) or 1.0
            spread = [(y.reward / y.attempts - usual) ** 2 + y.scatter / y.attempts for y in tried]
            self._spread = fmean(spread) + (1e-3 * usual) ** 2
        self._indices = {record: self._index(record, record.in_flight) for record in self._yields}
        self._refresh_at = self.pool.picks + len(self._yields)

    def learn(self, record: PeerRecord, outcome: Outcome, choice: Choice | None) -> None:
        known = self._yields[record]
        if outcome.ending in (SUCCESS, FAILURE, MISS) or outcome.spend:
            spend = outcome.spend
            if spend is None:
                spend = known.spend / known.attempts if known.attempts else self._usual_spend
            known.count(_earned(outcome), spend, self._noise(known))
        else:
            known.blanks += 1
        self._indices[record] = self._index(record, record.in_flight)

    def retract(self, record: PeerRecord, success: Outcome, choice: Choice | None) -> None:
        self._yields[record].take_back(_earned(success))
        self._indices[record] = self._index(record, record.in_flight)

    def joined(self, record: PeerRecord) -> None:
        self._yields[record] = Yield(self.pool.picks)
        self._indices[record] = inf

    def left(self, record: PeerRecord) -> None:
        del self._yields[record], self._indices[record]

    def dump(self, records: Sequence[PeerRecord]) -> Any:
        return [self._yields[record].sums() for record in records]

    def load(self, records: Sequence[PeerRecord | None], state: Any, trust: float) -> None:
        if not isinstance(state, list) or len(state) != len(records):
            raise ValueError(f"expected the yields of {len(records)} peers")
        rows = [saved_numbers(row, 6) for row in state]
        for record, sums in zip(records, rows, strict=True):
            if record is not None:
                self._yields[record] = Yield(self.pool.picks, *(trust * x for x in sums))
        self._refresh()


def _earned(outcome: Outcome) -> float:
    if outcome.ending is not SUCCESS:
        return 0.0
    if outcome.rated or outcome.size is None or outcome.spend is None:
        return outcome.reward
    return outcome.reward * outcome.size

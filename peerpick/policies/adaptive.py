"""AUER's rule of optimism, with the scale and the noise learned from the data."""

from math import exp, sqrt

from peerpick.estimates import PeerRecord
from peerpick.policies.base import Awake, Choice, Policy


class Adaptive(Policy):
    def choose_one(self, awake: Awake) -> Choice:
        pool = self.pool

        def optimistic_cost(record: PeerRecord) -> float:
            latency = record.latency
            if not latency.samples:
                return (record.in_flight + record.recent_attempts) * pool.timeout
            cost = record.cost(pool.request_size) * exp(-0.5 * sqrt(latency.variance))
            if record.quiet_since is not None:
                cost += max(0.0, pool.now - record.quiet_since - 2 * cost)
            return cost / (1 + 0.004 * (pool.picks - latency.seen_at) / len(awake))

        return Choice(min(awake, key=optimistic_cost))

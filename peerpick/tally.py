"""Totals for a whole pool, which stay put when peers leave."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace

from peerpick.estimates import PeerRecord
from peerpick.outcome import SUCCESS, Ending, Outcome

# Seconds, from a nearby DNS answer to a long transfer.
LATENCY_BUCKETS = (
    *(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0),
)


@dataclass(slots=True)
class Tally:
    endings: dict[Ending, int] = field(default_factory=lambda: dict.fromkeys(Ending, 0))
    latency_counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BUCKETS) + 1))
    """Successful attempts in each bucket; the last is for those beyond every bound."""
    latency_sum: float = 0.0
    requests: int = 0
    """Uses of `call`, `race` and `open`."""
    failed_requests: int = 0
    hedges: int = 0
    scouts: int = 0
    duplicate_wins: int = 0

    def count(self, record: PeerRecord, outcome: Outcome) -> None:
        ending = outcome.ending
        self.endings[ending] += 1
        record.endings[ending] = record.endings.get(ending, 0) + 1
        if ending is SUCCESS:
            self.latency_counts[bisect_left(LATENCY_BUCKETS, outcome.latency)] += 1
            self.latency_sum += outcome.latency

    def copy(self) -> "Tally":
        return replace(self, endings=self.endings.copy(), latency_counts=self.latency_counts.copy())

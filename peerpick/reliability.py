"""How often a peer fails, or lacks what it is asked for.

Outages are left to `health`. Here a run of failures counts once, and not at all if it was an outage
of a peer that had been dependable. Counts fade as picks go by, so a shunned peer gets another
chance; they fade more slowly with each lapse, so a bad one does not get them often.
"""

from dataclasses import dataclass
from math import exp

_FIRST_MEMORY = 300  # picks; it grows with the square of the lapses
_MOST_LAPSES = 12
_MOST_ATTEMPTS = 1000
# After this many successes in a row, two failures are better explained by an outage than by chance.
_DEPENDABLE = 8


@dataclass(slots=True)
class Reliability:
    attempts: float = 0.0
    failures: float = 0.0
    misses: float = 0.0
    silence: float = 0.0
    """The share of recent attempts that were overdue when they were cut short."""
    lapses: int = 0
    streak: int = 0
    """Successes since the run of failures before the present one."""
    counted_at: int = 0
    failing_since: int = 0
    """The pick at which the latest run of failures began."""
    failed_at: int = 0
    _was_dependable: bool = False

    def rates(self, pick: int) -> tuple[float, float]:
        """The chances of a failure and of a miss, as they look at `pick`."""
        keep = self._keep(pick)
        attempts, failures = self.attempts * keep, self.failures * keep
        # Shrunk towards 0: one early failure, priced at a whole timeout, would bury a good peer.
        failing = failures * failures / ((failures + 0.5) * (attempts + 10))
        return failing, self.misses * keep / (attempts + 0.3)

    def succeeded(self, pick: int) -> None:
        self.streak += 1
        self.silence *= 0.98
        if self.lapses:
            self._count(pick)
        else:
            self.counted_at = pick
            self.attempts += self.attempts < _FIRST_MEMORY

    def missed(self, pick: int) -> None:
        self._count(pick)
        self.misses += 1
        self.lapses += 1

    def failed(self, pick: int, *, first_of_run: bool) -> None:
        if first_of_run:
            self._count(pick)
            self.failures += 1
            self.lapses += 1
            self.failing_since = pick
            self._was_dependable, self.streak = self.streak >= _DEPENDABLE, 0
        self.failed_at = pick

    def fell_silent(self, pick: int, *, first_of_run: bool) -> None:
        self.failing_since = pick if first_of_run else self.failing_since
        self.failed_at = pick
        self.silence = 0.0

    def went_down(self) -> None:
        if self._was_dependable:
            self._was_dependable = False
            self.failures = max(0.0, self.failures - 1)
            self.lapses -= 1

    def _keep(self, pick: int) -> float:
        memory = _FIRST_MEMORY * min(self.lapses or 1, _MOST_LAPSES) ** 2
        return exp((self.counted_at - pick) / memory)

    def _count(self, pick: int) -> None:
        keep = min(self._keep(pick), 1 - 1 / _MOST_ATTEMPTS)
        self.attempts = self.attempts * keep + 1
        self.failures *= keep
        self.misses *= keep
        self.counted_at = pick

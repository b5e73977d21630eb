"""A first model of one peer's latency."""

from dataclasses import dataclass
from math import erfc, exp, log, pi, sqrt

SHORTEST = 1e-6


@dataclass(slots=True)
class PoolLatency:
    level: float = 0.0
    spread: float = 1.0
    noise: float = 0.09
    skew: float = 1.05
    answers: int = 0
    mean_size: float = 0.0


class LatencyModel:
    def __init__(self, pool: PoolLatency) -> None:
        self.pool = pool
        self.samples = 0
        self.answers = 0
        self.level = 0.0
        self.variance = 1.0
        self.noise = pool.noise
        self.seen_at = 0
        self.answered_level = 0.0

    def mean(self, in_flight: int = 0, size: float | None = None) -> float:
        return exp(self.level) * self.pool.skew * (1 + 0.05 * in_flight)

    def quantile(self, deviations: float, in_flight: int = 0, size: float | None = None) -> float:
        level = self.level if self.samples else self.pool.level
        return 1.05 * exp(level + deviations * sqrt(self.noise + min(self.variance, 0.25)))

    def overdue(
        self, seconds: float, deviations: float, in_flight: int, size: float | None
    ) -> bool:
        level = self.answered_level if self.answers else self.pool.level + 1
        return seconds > exp(level + deviations * sqrt(self.noise))

    def answered(self, seconds: float, in_flight: int, size: float | None, pick: int) -> None:
        value = log(max(seconds, SHORTEST))
        pool = self.pool
        pool.answers += 1
        if not self.answers:
            self.level, self.variance = value, self.noise
            pool.level += (value - pool.level) / min(pool.answers, 8)
        else:
            self.variance += 1e-4 * (pick - self.seen_at) ** 0.5
            total = self.variance + self.noise
            bound = 3 * sqrt(total)
            residual = max(-bound, min(bound, value - self.level))
            gain = max(self.variance / total, 0.1)
            self.level += gain * residual
            self.variance *= 1 - gain
            self.noise += (residual * residual + 1e-4 - self.noise) * 0.05
        self.samples += 1
        self.answers += 1
        self.seen_at = pick
        self.answered_level = self.level

    def outlasted(self, seconds: float, in_flight: int, size: float | None, pick: int) -> None:
        value = log(max(seconds, SHORTEST))
        if not self.samples:
            self.level = max(value, self.pool.level) if self.pool.answers else value
        total = self.variance + self.noise
        z = max(-6.0, min(3.0, (value - self.level) / sqrt(total)))
        hazard = sqrt(2 / pi) * exp(-z * z / 2) / erfc(z / sqrt(2))
        self.level += self.variance / sqrt(total) * hazard
        self.variance *= 1 - self.variance / total * hazard * (hazard - z)
        self.samples += 1
        self.seen_at = pick

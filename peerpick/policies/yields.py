"""What one peer has given for what it took, since it last changed."""

from dataclasses import dataclass
from math import sqrt

_SLACK, _ALARM, _CLIP = 0.5, 9.0, 3.0


@dataclass(slots=True)
class Yield:
    """Sums over attempts. An attempt's *surplus* is its reward less what its spend usually buys."""

    asked_at: int
    attempts: float = 0.0
    reward: float = 0.0
    spend: float = 0.0
    reward_squared: float = 0.0
    spend_squared: float = 0.0
    product: float = 0.0
    blanks: int = 0
    """Attempts that ended with no news."""
    rise: float = 0.0
    fall: float = 0.0

    @property
    def rate(self) -> float:
        return self.reward / self.spend if self.spend else 0.0

    @property
    def scatter(self) -> float:
        """The sum of the squared surpluses."""
        rate = self.rate
        return max(0.0, self.reward_squared - rate * (2 * self.product - rate * self.spend_squared))

    def count(self, reward: float, spend: float, noise: float) -> None:
        if noise and self.spend:
            surprise = max(-_CLIP, min(_CLIP, (reward - self.rate * spend) / sqrt(noise)))
            self.rise = max(0.0, self.rise + surprise - _SLACK)
            self.fall = max(0.0, self.fall - surprise - _SLACK)
            if max(self.rise, self.fall) > _ALARM:
                self.attempts = self.reward = self.spend = self.rise = self.fall = 0.0
                self.reward_squared = self.spend_squared = self.product = 0.0
        self.attempts += 1
        self.reward += reward
        self.spend += spend
        self.reward_squared += reward * reward
        self.spend_squared += spend * spend
        self.product += reward * spend

    def take_back(self, reward: float) -> None:
        self.reward = max(0.0, self.reward - reward)

    def sums(self) -> list[float]:
        squares = self.reward_squared, self.spend_squared, self.product
        return [self.attempts, self.reward, self.spend, *squares]

"""AUER, for peers whose rewards are random but steady. With every peer awake it is UCB1.

Kleinberg, Niculescu-Mizil and Sharma, "Regret bounds for sleeping experts and bandits".
"""

from heapq import nlargest
from math import inf, log, sqrt

from peerpick.checks import non_negative
from peerpick.estimates import PeerRecord
from peerpick.policies.base import Awake, Choice, Policy


class Auer(Policy):
    """Play the awake peer with the highest mean + √(exploration · ln t / plays).

    The paper's constant, 8, suits rewards that span [0, 1]. Latencies rarely do: lower it, or lower
    the picker's `reward_scale`.
    """

    def __init__(self, exploration: float = 8.0) -> None:
        self.exploration = non_negative("exploration", exploration)

    def __repr__(self) -> str:
        return f"Auer(exploration={self.exploration:g})"

    def choose(self, awake: Awake, k: int) -> list[Choice]:
        width = self.exploration * log(self.pool.picks + 1)

        def upper_bound(record: PeerRecord) -> float:
            return record.mean_reward + sqrt(width / record.plays) if record.plays else inf

        return [Choice(record) for record in nlargest(k, awake, key=upper_bound)]

"""One search over misreports, with each mechanism's own meaning of profit.

Peer 0 is the one that may lie. A delivery is worth 1.
"""

from functools import cache, partial
from itertools import count, product
from math import log, sqrt
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peerpick.market import Elimination, ExploreThenCommit, Mechanism, Offer, PSim

ASKS = [step / 10 for step in range(11)]


def best_lie_gains(profit, cost):
    """`profit(ask)` is what peer 0 makes, its deliveries costing it `cost`."""
    nearby = [ask for ask in (cost - 0.03, cost + 0.03) if 0 <= ask <= 1]
    return max(map(profit, ASKS + nearby)) - profit(cost)


def profit_in(market, cost, delivers):
    for turn in market:
        turn.settle(delivers(turn))
    own = market.account().statements[0]
    return own.owed - cost * own.deliveries


def one_run(mechanism, outcomes, cost, rivals, ask):
    market = mechanism(dict(enumerate([ask, *rivals])), worth=1, rounds=len(outcomes))
    return profit_in(market, cost, lambda turn: outcomes[turn.round, turn.peer])


def coins(seed, rounds, chances):
    return np.random.default_rng(seed).random((rounds, len(chances))) < chances


class PayAsBidUcb(Mechanism):
    """The obvious design: UCB1 on bid × deliveries, and each peer is paid the price it asked."""

    def stages(self):
        plays = [0] * len(self.bids)

        def index(agent):
            mean = self.successes[agent] / plays[agent]
            return self.bids[agent] * (mean + sqrt(2 * log(t) / plays[agent]))

        for t in count():
            agent = t if t < len(plays) else max(range(len(plays)), key=index)
            plays[agent] += 1
            yield [Offer(agent, self.bids[agent], exploring=True)]


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_a_lie_against_ucb_with_pay_as_bid(seed):
    profit = partial(one_run, PayAsBidUcb, coins(seed, 200, [0.9, 0.6]), 0.2, [0.5])
    assert best_lie_gains(profit, 0.2) > 20


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from(ASKS) | st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=4
    ),
    st.integers(4, 120),
    st.integers(0, 1000),
)
def test_against_explore_then_commit_no_lie_pays_in_any_run(peers, rounds, seed):
    (cost, *rivals), chances = zip(*peers, strict=True)
    profit = partial(one_run, ExploreThenCommit, coins(seed, rounds, chances), cost, rivals)
    assert best_lie_gains(profit, cost) < 1e-9


class Rigged(Random):
    """Always draws peer 0, and notes what its chance was. Trial rounds are placed as usual."""

    def choices(self, population, *, cum_weights):
        self.chance = cum_weights[0] / cum_weights[-1]
        return [0]


def expected_under_psim(mechanism, outcomes, cost, rivals, seed, ask):
    """Exact over the draws by weight, whose outcomes PSim ignores, given the trial rounds."""
    market = mechanism(dict(enumerate([ask, *rivals])), worth=1, rounds=len(outcomes))
    market.rng, profit = Rigged(seed), 0.0
    for turn in market:
        turn.settle(delivered := outcomes[turn.round, turn.peer])
        if turn.peer == 0 and delivered:
            profit += (turn.payment - cost) * (1 if turn.offer.exploring else market.rng.chance)
    return profit


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=2, max_size=4),
    st.integers(0, 1000),
)
def test_against_psim_no_lie_pays_on_average_for_any_fixed_deliveries(peers, seed):
    (cost, *rivals), chances = zip(*peers, strict=True)
    outcomes = np.vstack([coins(seed, 100, chances), ~coins(seed, 50, chances)])
    profit = partial(expected_under_psim, PSim, outcomes, cost, rivals, seed)
    assert best_lie_gains(profit, cost) < 1e-9


def test_psims_charges_are_what_makes_it_so():
    class Undercharging(PSim):
        def stages(self):
            for stage in super().stages():
                yield (offer._replace(charge=0.8 * offer.charge) for offer in stage)

    profit = partial(expected_under_psim, Undercharging, coins(0, 300, [0.9, 0.9]), 0.5, [0.5], 0)
    assert best_lie_gains(profit, 0.5) > 0.01


DELTA, ROUNDS, NODES = 0.3, 48, 200


def expected_under_elimination(mechanism, cost, rival_factors, seeds, ask):
    """Integrates over peer 0's χ, at the midpoints of its quantiles.

    Each peer's outcomes are dealt in order from its own stack, as independent ones may be. More
    stake never means fewer deliveries, so only the quantiles where the profit steps are run.
    """

    def integral(seed, rival_factor):
        stacks = coins(seed, ROUNDS, [0.9, 0.7]).T.tolist()

        @cache
        def at(node):
            market = mechanism(
                {0: ask, 1: 0.55}, worth=1, rounds=ROUNDS, delta=DELTA, exploration=0.02
            )
            market.factors = [min(1, (node + 0.5) / NODES) ** (1 / (1 - DELTA)), rival_factor]
            dealt = [iter(stack) for stack in stacks]
            return profit_in(market, cost, lambda turn: next(dealt[turn.peer]))

        def total(low, high):
            if at(low) == at(high) or high == low + 1:
                return at(low) * (high - low)
            return total(low, (low + high) // 2) + total((low + high) // 2, high)

        return (1 - DELTA) * at(NODES) + DELTA * (total(0, NODES - 1) + at(NODES - 1)) / NODES

    return np.mean([integral(*pair) for pair in product(seeds, rival_factors)])


@pytest.mark.parametrize("cost", [0.1, 0.45, 0.7])
def test_against_elimination_no_lie_pays_on_average(cost):
    profit = cache(partial(expected_under_elimination, Elimination, cost, [1, 0.6], range(2)))
    assert best_lie_gains(profit, cost) < 0.05  # the error of the integral
    assert profit(cost) > profit(1.0) + 0.5


def test_eliminations_rebate_is_what_makes_it_so():
    class Stingy(Elimination):
        def stages(self):
            for stage in super().stages():
                yield (offer._replace(charge=max(0, offer.charge)) for offer in stage)

    profit = partial(expected_under_elimination, Stingy, 0.1, [1], range(1))
    assert best_lie_gains(profit, 0.1) > 1

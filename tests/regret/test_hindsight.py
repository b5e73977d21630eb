from itertools import permutations

import numpy as np
import pytest

from peerpick.regret.hindsight import best_ordering


def cost_of(order, costs):
    return sum(next((row[i] for i in order if not np.isnan(row[i])), 0) for row in costs)


def random_costs(seed, peers, rounds=40):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((rounds, peers)) < 0.5, np.nan, rng.random((rounds, peers)))


@pytest.mark.parametrize("seed", range(12))
def test_the_exact_ordering_matches_brute_force(seed):
    costs = random_costs(seed, peers=1 + seed % 6)
    best = best_ordering(costs)
    brute = min(cost_of(order, costs) for order in permutations(range(costs.shape[1])))
    assert best.exact
    assert best.cost == pytest.approx(brute) == cost_of(best.order, costs)


def test_the_heuristic_is_a_close_upper_bound():
    excess = []
    for seed in range(6):
        costs = random_costs(seed, peers=16, rounds=300)
        exact, guess = best_ordering(costs), best_ordering(costs, exact_limit=0)
        assert (exact.exact, guess.exact) == (True, False)
        assert guess.floor <= exact.cost <= guess.cost + 1e-9
        excess.append(guess.cost / exact.cost - 1)
    assert np.mean(excess) < 0.01


def test_many_steady_peers_are_ranked_by_their_costs():
    costs = random_costs(1, peers=100) * 0 + np.arange(100)
    best = best_ordering(costs)
    assert (best.cost, best.exact) == (np.nanmin(costs, axis=1).sum(), True)


def test_no_rounds_cost_nothing():
    assert best_ordering(np.full((3, 2), np.nan)).cost == 0

import pytest

import simnet
from peerpick import Picker


def test_a_failure_costs_the_timeout_and_misses_cost_nothing():
    picker = Picker(["a"], timeout=3)
    picker.pick().success(0.5)
    picker.pick().failure()
    picker.pick().miss()
    picker.pick().cancel()
    assert (picker.regret().cost, picker.regret().picks) == (3.5, 2)


@pytest.mark.parametrize("policy", ["adaptive", "auer", "random"])
@pytest.mark.parametrize("scenario", ["steady", "close", "flapping"])
def test_the_estimate_is_within_a_tenth_of_the_truth_while_peers_are_stable(scenario, policy):
    result = simnet.compare(simnet.load(scenario).resized(requests=4000), [policy], [0])[policy]
    truth = result.mean("best_ordering_cost")
    assert result.mean("estimated_best_ordering_cost") == pytest.approx(truth, rel=0.1)


def test_regret_is_negative_when_following_a_change_beats_every_ordering():
    picker = Picker(["a", "b"], seed=1)
    for latencies in ({"a": 0.01, "b": 0.1}, {"a": 0.1, "b": 0.01}):
        for _ in range(1000):
            lease = picker.pick()
            lease.success(latencies[lease.peer])
    assert picker.regret().best_ordering_cost == pytest.approx(110, rel=0.1)
    assert picker.regret().total < -70

import math
import random

from peerpick import Picker
from peerpick.policies import Auer


def test_it_plays_the_awake_peer_with_the_highest_upper_bound():
    """With every peer awake, as in half of these rounds, that is UCB1."""
    rng, picker = random.Random(1), Picker(range(5), "auer")
    rewards = {peer: [] for peer in range(5)}
    for turn in range(1, 600):
        awake = range(5) if turn % 2 else sorted(rng.sample(range(5), 2))
        bounds = {
            peer: sum(seen) / len(seen) + math.sqrt(8 * math.log(turn) / len(seen)) if seen else 1e9
            for peer, seen in rewards.items()
        }
        lease = picker.pick(awake)
        assert (lease.peer, lease.probability) == (max(awake, key=bounds.get), 1.0)
        rewards[lease.peer].append(rng.random() * lease.peer / 4)
        lease.success(reward=rewards[lease.peer][-1])


def test_a_play_counts_when_it_is_issued():
    picker = Picker(range(4), "auer")
    leases = [picker.pick() for _ in range(4)]
    assert {lease.peer for lease in leases} == {0, 1, 2, 3}


def test_the_callers_scale_and_exploration_make_it_useful_on_latencies():
    def share_of_best(policy, **options):
        picker = Picker([0.01, 0.03, 0.05], policy, **options)
        for _ in range(1000):
            lease = picker.pick()
            lease.success(lease.peer)
        return picker.ranking()[0].picks / 1000

    assert share_of_best("auer") < 0.4
    assert share_of_best(Auer(exploration=0.05), reward_scale=0.1) > 0.95

import asyncio
from collections import Counter
from itertools import permutations
from math import log, sqrt
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peerpick import Picker
from peerpick.policies import Ftpl, Hedge

each_policy = pytest.mark.parametrize("policy", ["ftal", "hedge", "ftpl"])

# For each round, the awake peers' latencies.
histories = st.lists(
    st.dictionaries(st.integers(0, 3), st.floats(0, 1), min_size=1), min_size=1, max_size=25
)


def played(policy, history):
    """Yield each round's lease, before the round is revealed."""
    picker = Picker(range(4), policy, timeout=1, seed=0)
    for latencies in history:
        lease = picker.pick(list(latencies))
        yield lease
        lease.success(latencies[lease.peer])
        picker.observe(latencies)


@given(histories)
def test_ftal_plays_an_unobserved_peer_or_else_the_best_mean(history):
    for t, lease in enumerate(played("ftal", history)):
        seen = {i: [past[i] for past in history[:t] if i in past] for i in history[t]}
        means = {i: np.mean(latencies) if latencies else -1 for i, latencies in seen.items()}
        assert means[lease.peer] == pytest.approx(min(means.values()), abs=1e-9)


@settings(max_examples=50)
@given(histories, st.sampled_from([None, 0.7]))
def test_hedge_matches_a_weight_for_every_ordering(history, epsilon):
    weights = dict.fromkeys(permutations(range(4)), 1.0)
    for latencies, lease in zip(history, played(Hedge(epsilon, horizon=50), history), strict=True):
        advice = {order: next(i for i in order if i in latencies) for order in weights}
        backing = sum(weight for order, weight in weights.items() if advice[order] == lease.peer)
        assert lease.probability == pytest.approx(backing / sum(weights.values()))
        for order, peer in advice.items():
            weights[order] *= (1 + (epsilon or sqrt(log(24) / 50))) ** (1 - latencies[peer])


def test_past_its_limit_hedge_says_so_and_is_the_same_while_all_are_awake(caplog):
    rng = Random(0)
    history = [{i: rng.random() for i in range(4)} for _ in range(60)]
    exact, rough = Hedge(), Hedge(exact_limit=3)
    for ours, theirs in zip(played(exact, history), played(rough, history), strict=True):
        assert ours.probability == pytest.approx(theirs.probability)
    assert (exact.exact, rough.exact) == (True, False)
    assert caplog.text.count("no longer exact") == 1


def test_ftpl_gives_each_peer_one_head_start_of_up_to_one_over_epsilon():
    def rounds_lost(seed):
        picker, picks = Picker(range(2), Ftpl(epsilon=0.1), timeout=1, seed=seed), []
        for _ in range(25):
            with picker.pick() as lease:
                picks.append(lease.peer)
            picker.observe({0: 0.0, 1: 1.0})
        assert picks == sorted(picks, reverse=True)
        return sum(picks)

    losses = [rounds_lost(seed) for seed in range(200)]
    assert 15 < max(losses) <= 20
    assert np.mean(losses) == pytest.approx(10 / 3 + 0.25, abs=1)


def test_ftpl_is_not_fooled_by_the_sequence_that_fools_the_leader():
    history = [{0: 0.5, 1: 1.0}] + [{0: 1.0 - t % 2, 1: float(t % 2)} for t in range(400)]

    def cost(policy):
        leases = played(policy, history)
        return sum(latencies[lease.peer] for latencies, lease in zip(history, leases, strict=True))

    assert cost("ftpl") < 250 < 390 < cost("ftal")


@each_policy
def test_observing_only_the_peers_not_picked_is_enough(policy, caplog):
    picker, latencies = Picker(range(3), policy, timeout=1, seed=0), {0: 0.9, 1: 0.1, 2: 0.6}
    picks = []
    for _ in range(600):
        lease = picker.pick()
        lease.success(latencies[lease.peer])
        picker.observe({i: latency for i, latency in latencies.items() if i != lease.peer})
        picks.append(lease.peer)
    assert picks[-100:].count(1) > 90
    assert not caplog.records


@each_policy
def test_a_better_peer_leads_however_seldom_it_is_awake(policy):
    history = [{0: 0.5, 1: 0.9} | ({} if t % 2 else {2: 0.1}) for t in range(3000)]
    assert [lease.peer for lease in played(policy, history)][-200::2].count(2) > 90


@each_policy
@pytest.mark.virtual
async def test_a_probing_loop_finds_the_leader_and_slow_downloads_do_not_unseat_it(policy, caplog):
    pings, picks = {"far": 0.3, "near": 0.02, "middling": 0.2}, []
    clock = asyncio.get_running_loop().time
    picker = Picker(pings, policy, timeout=5, reward_scale=0.4, clock=clock, seed=0)

    async def download(peer):
        picks.append(peer)
        await asyncio.sleep(0.35)

    async with picker.probing(lambda peer: asyncio.sleep(pings[peer]), every=1):
        for _ in range(1500):
            await picker.call(download)
    assert picks[-200:].count("near") > 180
    assert not caplog.records


@each_policy
def test_failed_downloads_count_although_the_pings_are_answered(policy):
    picker, picks = Picker(range(2), policy, timeout=1, seed=0), []
    for _ in range(400):
        lease = picker.pick()
        lease.success(0.3) if lease.peer else lease.failure()
        picker.observe({0: 0.1, 1: 0.2})
        picks.append(lease.peer)
    # While it is not picked, its pings alone speak for it; so it is retried, but it does not lead.
    assert np.mean(picks[-200:]) > 0.75


def settle_many(picker, latencies, times, clock):
    picks = Counter()
    for _ in range(times):
        lease = picker.pick()
        lease.success(latencies[lease.peer])
        picks[lease.peer] += 1
        clock.now += 0.5
    return picks


@each_policy
def test_without_observations_it_says_so_once_and_does_not_stick(policy, clock, caplog):
    picker = Picker(range(4), policy, seed=0, clock=clock)
    assert settle_many(picker, [0.4, 0.3, 0.02, 0.2], 300, clock)[2] > 250
    assert caplog.text.count("no observations") == 1
    assert "no observations" in repr(picker)


@each_policy
def test_it_notices_when_observations_stop_and_when_they_resume(policy, clock, caplog):
    picker = Picker(range(2), policy, seed=0, clock=clock)
    for _ in range(5):
        picker.observe({0: 0.1, 1: 4.0})
        settle_many(picker, [0.1, 4.0], 60, clock)
    assert not caplog.records
    assert settle_many(picker, [4.0, 0.1], 1000, clock)[1] > 700
    assert picker.policy.blind
    assert "no observations" in caplog.text
    picker.observe({0: 0.1, 1: 4.0})
    picker.pick().cancel()
    assert not picker.policy.blind


@each_policy
def test_a_lone_peer_needs_no_observations(policy, clock, caplog):
    settle_many(Picker([0], policy, clock=clock), [0.1], 50, clock)
    assert not caplog.records


@each_policy
def test_peers_may_come_and_go_in_the_middle_of_a_round(policy):
    picker = Picker(range(4), policy, seed=0)
    leases = picker.pick_many(3)
    picker.observe({0: 0.1, 1: 0.2, 2: None})
    leases[0].failure()
    for peer in range(3):
        picker.remove(peer)
    picker.add(4)
    leases[1].success(0.1)
    picker.observe({3: 0.1, 4: 0.2})
    assert {lease.peer for lease in picker.pick_many(3)} == {3, 4}

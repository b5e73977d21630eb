import math
import random
from itertools import permutations

import pytest

from peerpick import Picker
from peerpick.policies import Exp4, Exp4IX


def brute_shares(peers, history, awake, rate):
    """Weigh every ordering of the present peers against the whole history."""

    def advice(order, awake):
        return next((peer for peer in order if peer in awake), None)

    shares = dict.fromkeys(awake, 0.0)
    for order in permutations(peers):
        total = sum(gain for then, peer, gain in history if advice(order, then) == peer)
        shares[advice(order, awake)] += math.exp(rate * total)
    return {peer: share / sum(shares.values()) for peer, share in shares.items()}


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_it_matches_brute_force_as_peers_sleep_join_and_leave_and_feedback_is_late(seed, implicit):
    rng, gamma, eta = random.Random(seed), 0.3, 0.2
    picker = Picker(range(3), Exp4IX(eta=eta) if implicit else Exp4(gamma=gamma), seed=seed)
    history, pending, awake = [], [], {0, 1}
    for turn in range(70):
        if turn in (10, 25, 55):
            picker.add(turn)
        if turn == 40:
            picker.remove(1)
        peers = picker.peers
        if rng.random() < 0.5 or not awake <= set(peers):
            awake = set(rng.sample(peers, rng.randint(1, len(peers))))
        lease = picker.pick(awake)
        share = brute_shares(peers, history, awake, eta if implicit else gamma / len(peers))
        expected = share[lease.peer]
        if not implicit:
            expected = (1 - gamma) * expected + gamma / len(awake)
        assert lease.probability == pytest.approx(expected, abs=1e-9)

        pending.append((lease, awake))
        while pending and rng.random() < 0.6:
            (lease, then), reward = pending.pop(rng.randrange(len(pending))), rng.random()
            lease.success(reward=reward)
            chance = lease.probability
            gain = (reward - 1) / (chance + eta / 2) if implicit else reward / chance
            history.append((then, lease.peer, gain))


def test_with_every_peer_awake_it_is_exp3_even_at_16_peers():
    gamma, weights = 0.2, [1.0] * 16
    picker = Picker(range(16), Exp4(gamma=gamma, exact_limit=16), seed=1)
    for turn in range(200):
        if turn % 50 == 49:
            picker.pick([0]).success(reward=0)  # Teaches nothing, but forces a pass over the table.
        lease = picker.pick()
        expected = (1 - gamma) * weights[lease.peer] / sum(weights) + gamma / 16
        assert lease.probability == pytest.approx(expected, abs=1e-9)
        lease.success(reward=lease.peer / 16)
        weights[lease.peer] *= math.exp(gamma * lease.peer / 16 / (16 * expected))
    assert picker.policy.exact


def play(picker, rounds, reward):
    picks = []
    for _ in range(rounds):
        lease = picker.pick()
        assert 0 < lease.probability <= 1
        lease.success(reward=reward(lease.peer))
        picks.append(lease.peer)
    return picks


def test_weights_stay_finite_and_can_recover_far_past_where_exp_overflows():
    picker = Picker(range(2), Exp4(gamma=0.5), seed=1)
    play(picker, 8_000, lambda peer: peer)  # A lead of e^2000
    picker.pick([0]).success(reward=0)
    assert play(picker, 10_000, lambda peer: 1 - peer)[-1000:].count(0) == pytest.approx(
        750, abs=50
    )


@pytest.mark.parametrize("policy", ["exp4", "exp4-ix", "sleeping-exp3"])
def test_without_a_horizon_regret_is_sublinear_after_the_best_peer_changes(policy):
    def regret_per_round(rounds):
        picker, third = Picker(range(4), policy, seed=2), rounds // 3
        before = play(picker, third, lambda peer: 0.9 if peer == 0 else 0.1)
        after = play(picker, 2 * third, lambda peer: 0.9 if peer == 1 else 0.1)
        return 0.8 * (2 * third - before.count(0) - after.count(1)) / rounds

    # Random choice loses 0.33 a round at any horizon, and so does never letting go of peer 0.
    assert regret_per_round(12_000) < 0.04


@pytest.mark.parametrize("kind", [Exp4, Exp4IX])
def test_past_its_limit_it_says_so_and_keeps_its_ranking(kind, caplog):
    picker = Picker(range(4), kind(exact_limit=4), seed=1)
    for turn in range(3000):
        lease = picker.pick([turn % 3, turn % 3 + 1])
        lease.success(reward=lease.peer / 3)
    pending = picker.pick()
    picker.add("fifth")
    pending.success(reward=pending.peer / 3)
    assert not picker.policy.exact
    assert "no longer exact" in caplog.text
    for pair in ((2, 3), (1, 2)):
        leases = [picker.pick(pair) for _ in range(20)]
        assert all((lease.probability > 0.5) == (lease.peer == pair[1]) for lease in leases)


def test_the_limit_cannot_exceed_sixteen():
    with pytest.raises(ValueError, match="at most 16"):
        Exp4(exact_limit=17)


@pytest.mark.parametrize("policy", ["exp4", "exp4-ix", "sleeping-exp3"])
def test_a_peer_that_is_always_cancelled_does_not_take_over(policy):
    picker, picks = Picker(["good", "poor", "void"], policy, seed=1), []
    for _ in range(3000):
        lease = picker.pick()
        picks.append(lease.peer)
        lease.cancel() if lease.peer == "void" else lease.success(
            reward=0.2 + 0.6 * (lease.peer == "good")
        )
    assert picks[-1000:].count("good") > 500


@pytest.mark.parametrize("policy", ["exp4", "exp4-ix", "sleeping-exp3"])
def test_a_rejected_success_teaches_what_a_reward_of_nothing_would_have(policy, clock):
    def reject(lease):
        lease.success(reward=0.9)
        lease.reject()

    def dump_after(settle):
        picker = Picker(range(3), policy, seed=1, clock=clock)
        play(picker, 50, lambda peer: 0.5)
        settle(picker.pick())
        state = picker.policy.dump(list(picker.pool.roster.records.values()))
        return state["scores"] if isinstance(state, dict) else state

    assert dump_after(reject) == pytest.approx(dump_after(lambda lease: lease.success(reward=0)))

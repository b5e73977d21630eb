"""Every policy's `dump` and `load`."""

import json
from contextlib import suppress
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peerpick import Picker
from peerpick.policies import NAMES

each_policy = pytest.mark.parametrize("policy", NAMES)


def new_picker(policy, peers=range(4)):
    return Picker(peers, policy, timeout=1, budget=2000, max_spend=1, seed=0, clock=lambda: 0.0)


def records(picker):
    return list(picker.pool.roster.records.values())


def dump(picker):
    return json.loads(json.dumps(picker.policy.dump(records(picker)), allow_nan=False))


def exercise(picker, rounds):
    """Peer 2 is the fastest and the cheapest."""
    rng, picks = Random(1), []
    for _ in range(rounds):
        latencies = {i: rng.uniform(0, 0.1) + 0.8 * (i != 2) for i in picker.peers}
        lease = picker.pick()
        lease.success(latencies[lease.peer], spend=0.8 if lease.peer == 2 else 1)
        picks.append(lease.peer)
        if picker.policy.full_feedback:
            picker.observe(latencies)
    return picks


def restored(policy, old, peers=range(4), trust=1.0):
    new = new_picker(policy, peers)
    present = [new.pool.roster.records.get(record.peer) for record in records(old)]
    new.pool.estimates.picks = old.pool.estimates.picks
    for was, now in zip(records(old), present, strict=True):
        if now is not None:
            for field in ("plays", "observations", "total_reward"):
                setattr(now, field, getattr(was, field))
    new.policy.load(present, dump(old), trust)
    return new


@each_policy
def test_what_is_loaded_is_what_was_dumped(policy):
    old = new_picker(policy)
    exercise(old, 100)
    assert dump(restored(policy, old)) == dump(old)


@each_policy
def test_the_best_peer_is_remembered_although_others_came_and_went(policy):
    old = new_picker(policy)
    exercise(old, 1000)
    new = restored(policy, old, peers=[9, 3, 2, 0], trust=0.9)
    leases = [new.pick([0, 2, 3]) for _ in range(60)]  # None is settled, so nothing is relearned.
    assert [lease.peer for lease in leases].count(2) > 30


def test_ucb_mb_ranks_a_peer_by_a_record_that_was_restored_after_it_joined():
    picker = Picker(range(2), "ucb-mb")
    for record in records(picker):
        record.plays = record.observations = 100
        record.total_reward = 90 * record.peer
        picker.policy.revised(record)
    assert picker.pick().peer == 1


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[:4]:
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("policy", sorted(set(NAMES) - {"auer"}))
@settings(max_examples=40)
@given(st.data())
def test_damaged_state_is_refused_or_harmless(policy, data):
    picker = new_picker(policy)
    exercise(picker, 8)
    holder = {"state": dump(picker)}
    *parents, last = data.draw(st.sampled_from(list(places(holder))[1:]))
    part = holder
    for key in parents:
        part = part[key]
    part[last] = data.draw(st.sampled_from([None, "x", [], {}, -1, 0, 1e300, float("nan"), [[1]]]))
    with suppress(ValueError):
        picker.policy.load(records(picker), holder["state"], 0.5)
    exercise(picker, 8)
    dump(picker)

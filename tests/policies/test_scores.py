"""The policies that keep their scores in arrays."""

import subprocess
import sys
from random import Random

import pytest

from peerpick import Picker
from peerpick.policies import NAMES, SleepingExp3


def test_picking_several_is_the_same_as_picking_each_among_those_left():
    together, singly = (Picker(range(5), SleepingExp3(eta=0.2), seed=0) for _ in range(2))
    for _ in range(30):
        leases, twins, left = together.pick_many(3), [], list(range(5))
        for lease in leases:
            twins.append(twin := singly.pick(left))
            assert (twin.peer, twin.probability) == (lease.peer, pytest.approx(lease.probability))
            left.remove(lease.peer)
        for lease in leases + twins:
            lease.success(reward=lease.peer / 4)


@pytest.mark.parametrize("policy", NAMES)
def test_leases_may_outlast_their_peers_while_the_pool_grows_and_shrinks(policy):
    rng, picker, held = Random(0), Picker(range(3), policy, seed=0), []
    for _ in range(300):
        picker.add(rng.randrange(60))
        if len(picker) > 3 and rng.random() < 0.5:
            picker.remove(rng.choice(picker.peers))
        leases = picker.pick_many(2)
        assert all(lease.peer in picker and 0 < lease.probability <= 1 + 1e-9 for lease in leases)
        held += leases
        while len(held) > 6:
            held.pop(rng.randrange(len(held))).success(reward=rng.random(), spend=rng.random())
    assert len(picker) > 16


def test_budgets_and_markets_do_not_load_numpy():
    code = (
        "import sys, peerpick.market; "
        "peerpick.Picker([1], budget=1, max_spend=1).pick().success(); "
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

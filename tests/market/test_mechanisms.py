from concurrent.futures import ThreadPoolExecutor
from math import ceil, log
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peerpick import BudgetExhausted, LeaseSettled, NoPeerAwake, PeersBusy
from peerpick.market import MECHANISMS, Elimination, ExploreThenCommit, PSim

each_mechanism = pytest.mark.parametrize("mechanism", MECHANISMS.values())
PRICES = {"a": 0.2, "b": 0.5, "c": 0.3}


def run(market, chances, seed=0):
    rng = Random(seed)
    for turn in market:
        turn.settle(rng.random() < chances[turn.peer])
    return market.account()


@each_mechanism
@settings(max_examples=60)
@given(
    peers=st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=5),
    worth=st.sampled_from([1e-9, 1.0, 250.0]),
    spare_rounds=st.integers(0, 200),
    seed=st.integers(0, 1000),
)
def test_the_account_is_complete_and_each_charge_is_in_range(
    mechanism, peers, worth, spare_rounds, seed
):
    prices = {i: share * worth for i, (share, _) in enumerate(peers)}
    market = mechanism(prices, worth=worth, rounds=len(peers) + spare_rounds, seed=seed)
    account = run(market, [chance for _, chance in peers], seed)
    assert [entry.round for entry in account.entries] == list(range(market.rounds))
    for entry in account.entries:
        bid = worth - prices[entry.peer]
        if not entry.delivered:
            assert entry.charge == entry.payment == 0
            continue
        assert entry.payment == worth - entry.charge
        if mechanism is Elimination:
            resampled = market.factors[entry.peer] < 1
            assert entry.charge == pytest.approx(bid * (1 - 1 / market.delta) if resampled else bid)
        else:
            assert 0 <= entry.charge <= (0 if entry.exploring else bid)
    assert account.total == pytest.approx(sum(entry.payment for entry in account.entries))
    assert account.total <= market.most_payable * (1 + 1e-9)
    assert sum(row.turns for row in account.statements.values()) == market.rounds


@each_mechanism
def test_the_best_of_reliability_and_price_gets_most_turns(mechanism):
    market = mechanism({"cheap": 0.0, "sound": 0.2, "dear": 0.8}, worth=1, rounds=12_000, seed=1)
    account = run(market, {"cheap": 0.2, "sound": 0.95, "dear": 1.0})
    assert account.statements["sound"].turns > 8000
    assert "sound" in str(account)


def test_explore_then_commit_pays_the_highest_price_that_would_have_won():
    market = ExploreThenCommit(PRICES, worth=1, rounds=1000)
    account = run(market, {"a": 1, "b": 1, "c": 0})
    trials = ceil(3 ** (-2 / 3) * 1000 ** (2 / 3) * log(1000) ** (1 / 3))
    assert [row.turns for row in account.statements.values()] == [1000 - 2 * trials, trials, trials]
    assert account.entries[-1].payment == pytest.approx(PRICES["b"])


def test_psim_tries_each_peer_once_a_phase_whatever_the_prices():
    def trials(prices):
        account = run(PSim(prices, worth=1, rounds=600, seed=3), dict.fromkeys(PRICES, 0.5))
        return [(entry.round, entry.peer) for entry in account.entries if entry.exploring]

    found = trials(PRICES)
    assert len(found) == 3 * round(log(3) ** (1 / 3) * 200 ** (2 / 3))
    assert all({peer for _, peer in found[i : i + 3]} == set(PRICES) for i in range(0, 90, 3))
    assert trials(dict.fromkeys(PRICES, 0.9)) == found


def test_elimination_resamples_each_bid_by_itself_from_the_right_distribution():
    factors = np.array(
        [Elimination(PRICES, worth=1, rounds=3, seed=s, delta=0.4).factors for s in range(4000)]
    )
    resampled = factors < 1
    assert resampled.mean() == pytest.approx(0.4, abs=0.02)
    assert resampled.all(axis=1).mean() == pytest.approx(0.4**3, abs=0.015)
    uniforms = np.sort(factors[resampled] ** 0.6)
    assert abs(uniforms - np.linspace(0, 1, len(uniforms))).max() < 0.03


@each_mechanism
def test_turns_in_flight_together_give_the_same_account(mechanism):
    def delivers(turn):
        return turn.round % (2 + "abc".index(turn.peer)) > 0

    alone, together = (mechanism(PRICES, worth=1, rounds=500, seed=2) for _ in range(2))
    for turn in alone:
        turn.settle(delivers(turn))
    waits, batch = 0, []
    with ThreadPoolExecutor(4) as threads:
        while len(together.account().entries) < 500:
            try:
                for turn in together:
                    batch.append(turn)
            except PeersBusy:
                waits += 1
            list(threads.map(lambda turn: turn.settle(delivers(turn)), reversed(batch)))
            batch.clear()
    assert 0 < waits < 200
    assert together.account() == alone.account()


@each_mechanism
def test_a_turn_is_settled_once_and_with_a_yes_or_no(mechanism):
    market = mechanism(PRICES, worth=1, rounds=10)
    turn = next(market)
    with pytest.raises(TypeError, match="True or False"):
        turn.settle(b"an error page")
    assert not market.account().entries
    turn.settle(True)
    with pytest.raises(LeaseSettled):
        turn.settle(False)
    assert market.account().total == turn.payment


@pytest.mark.parametrize(
    ("mechanism", "most"), [(ExploreThenCommit, 200), (PSim, 200), (Elimination, 4000)]
)
def test_a_budget_must_cover_the_worst_case_rebates_included(mechanism, most):
    assert mechanism(PRICES, worth=2, rounds=100, budget=most).most_payable == most
    with pytest.raises(BudgetExhausted):
        mechanism(PRICES, worth=2, rounds=100, budget=most - 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prices": {"http://user:secret@a/": 1.5}}, "http://a/ asks 1.5"),
        ({"prices": {"a": -1}}, "price of a"),
        ({"prices": {"a": float("nan")}}, "price of a"),
        ({"worth": 0}, "worth"),
        ({"rounds": 2}, "as many rounds"),
        ({"rounds": 10.5}, "whole number"),
        ({"delta": 0}, "delta"),
        ({"delta": 1}, "delta"),
        ({"exploration": 0}, "exploration"),
    ],
)
def test_bad_terms_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Elimination(**{"prices": PRICES, "worth": 1, "rounds": 10} | changes)


def test_a_market_needs_a_peer():
    with pytest.raises(NoPeerAwake):
        PSim({}, worth=1, rounds=10)

"""What each ending teaches about a peer: its latency, its failure rate and its health."""

from random import Random

from peerpick.estimates import PeerRecord, PoolEstimates
from peerpick.health import Backoff
from peerpick.outcome import CUT_SHORT, FAILURE, MISS, SUCCESS, Outcome
from peerpick.roster import Roster

# An attempt is overdue this many deviations above its peer's usual latency.
_OVERDUE = 1.5


class Learner:
    """The one writer of estimates and health. The pool calls it under its lock."""

    def __init__(self, pool: PoolEstimates, roster: Roster, backoff: Backoff, rng: Random) -> None:
        self._pool = pool
        self._roster = roster
        self._backoff = backoff
        self._rng = rng

    def learn(self, record: PeerRecord, outcome: Outcome, serial: int, load: int) -> None:
        """Take in attempt number `serial`, which started beside `load` others at its peer."""
        pool, health, ending = self._pool, record.health, outcome.ending
        if not record.observations:
            pool.dead_share += ((ending is FAILURE) - pool.dead_share) / min(
                len(pool.known) + 10, 50
            )
        record.busy_cost = None
        record.observations += 1
        record.total_reward += outcome.reward
        if ending is SUCCESS:
            pool.count_reward(outcome.reward)
            record.latency.answered(outcome.latency, load, outcome.size, pool.picks)
            pool.known[record] = None
            record.reliability.succeeded(pool.picks)
            record.quiet_since = None
            health.answered(serial)
        elif ending is FAILURE:
            pool.count_reward(0.0)
            self.blame(record, serial)
        elif ending is MISS:
            record.reliability.missed(pool.picks)
            record.quiet_since = None
            health.answered(serial)
        elif ending is CUT_SHORT:
            overdue = self._overdue(record, outcome, load)
            record.latency.outlasted(outcome.latency, load, outcome.size, pool.picks)
            record.reliability.silence += overdue * 0.02 * (1 - record.reliability.silence)
            if overdue and health.stayed_silent(serial, pool.serial):
                record.reliability.fell_silent(pool.picks, first_of_run=not health.sleeps)
                record.latency.went_down()
                self._back_off(record, "its attempts were overdue and went unanswered")

    def blame(self, record: PeerRecord, serial: int) -> None:
        health = record.health
        record.reliability.failed(
            self._pool.picks, first_of_run=not (health.failures or health.sleeps)
        )
        if health.failed(serial):
            record.reliability.went_down()
            self._back_off(record, "its attempts failed")

    def _overdue(self, record: PeerRecord, outcome: Outcome, load: int) -> bool:
        if not self._pool.latency.peers:
            return outcome.latency > self._pool.timeout / 100
        # Once a peer that has answered is under suspicion, outlasting its median is late enough.
        suspected = record.latency.answers and (record.health.silences or record.health.sleeps)
        return outcome.latency > record.latency.quantile(
            0 if suspected else _OVERDUE, load, outcome.size
        )

    def probed(self, record: PeerRecord, *, answered: bool) -> None:
        if answered:
            record.health.answered(self._pool.serial)
        else:
            self.blame(record, self._pool.serial)

    def take_back(self, record: PeerRecord, success: Outcome) -> None:
        record.total_reward -= success.reward
        record.reliability.failed(self._pool.picks, first_of_run=True)
        record.health.sent_bad_data(self._pool.serial)
        self._back_off(record, "it sent bad data")

    def pause(self, record: PeerRecord, seconds: float) -> None:
        until = max(record.health.paused_until, self._pool.now + seconds)
        record.health.paused_until = until
        self._roster.review_at(until, record.peer)

    def _back_off(self, record: PeerRecord, reason: str) -> None:
        until = self._pool.now + self._backoff.seconds(record.health.sleeps, self._rng)
        record.health.back_off(reason, until, self._pool.serial)
        self._roster.review_at(until, record.peer)

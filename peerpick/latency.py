"""One peer's latency, as a Kalman filter on its logarithm.

    ln latency = level + crowding · ln(1 + attempts in flight) + ln stretch(size) + noise

Working in logarithms makes everything independent of scale. The level changes in two ways, and the
pool learns how common each is from all its peers:

- It *drifts*, so its variance grows with each pick since the peer was last seen.
- It *jumps*. A sample far from the level is either the first at a new level or an outlier, so it is
  kept as a `Surprise`, with odds from how often each has turned out to be the case, until later
  samples decide. Where latency holds still and then steps, one sample is believed at once; where
  slow answers are common, it takes two or three.

Time is counted in picks.
"""

from dataclasses import dataclass, field
from math import erfc, exp, log, log1p, pi, sqrt

from peerpick.sizes import PoolSizes, SizeModel

_SHORTEST = 1e-6  # seconds
_LEAST_NOISE = 0.02**2
_SURPRISING = 3.0  # deviations
_CROWDING_VARIANCE = 0.05
# A peer's noise and tail start as the pool's, which count as this many of its own samples.
_NOISE_PRIOR, _TAIL_PRIOR = 6, 100
_NOISE_MEMORY, _TAIL_MEMORY = 60, 500
_DRIFT_STEP = 0.3
_LEAST_DRIFT, _MOST_DRIFT = 1e-7, 0.05
_JUMP_PRIOR, _JUMP_PRIOR_PICKS = 0.5, 500.0
_JUMP_MEMORY = 2000  # samples
_DRIFT_PRIOR = 3e-5
_CONVINCING = 5.0
_BACKING = 0.5
_SOFT = 1.0
_UP = 0.5
SPELL = 60.0
_BEYOND_THE_BOUND = 0.5
_CROWDING_DRIFT = 1e-5


@dataclass(slots=True)
class PoolLatency:
    """What the peers have in common. It is the prior for each new one."""

    peers: int = 0
    level: float = 0.0
    spread: float = 1.0
    """The variance of the level between peers."""
    samples: int = 0
    noise: float = 0.2**2
    tail: float = 1.0
    """The mean, over what it would be if the noise were normal."""
    drift: float = _DRIFT_PRIOR
    """The variance that a level gains in one pick."""
    outliers: float = 0.02
    """The share of samples that are far too slow, and mean nothing."""
    jumps: float = 0.0
    exposure: float = 0.0
    """The picks over which those jumps were counted, summed over the peers."""
    sizes: PoolSizes = field(default_factory=PoolSizes)

    @property
    def jump_rate(self) -> float:
        """The chance that one peer's level jumps in one pick."""
        return (self.jumps + _JUMP_PRIOR) / (self.exposure + _JUMP_PRIOR_PICKS)

    def add_peer(self, level: float) -> None:
        self.peers += self.peers < 50
        gap = level - self.level
        self.level += gap / self.peers
        if self.peers > 1:
            self.spread += (gap * (level - self.level) - self.spread) / (self.peers + 1)


@dataclass(slots=True)
class Surprise:
    """The case that the level has jumped by `shift`."""

    shift: float
    odds: float
    samples: int = 1


class LatencyModel:
    __slots__ = (
        "_tilt",
        "answered_level",
        "answers",
        "crowding",
        "crowding_variance",
        "former_level",
        "jumped_at",
        "level",
        "noise",
        "pool",
        "samples",
        "seen_at",
        "sizes",
        "surprise",
        "tail",
        "typical",
        "usual_crowd",
        "variance",
    )

    def __init__(self, pool: PoolLatency) -> None:
        self.pool = pool
        self.samples = 0
        """Answers, and attempts that were cut short."""
        self.answers = 0
        self.seen_at = 0
        self.level = 0.0
        self.variance = 1.0
        self.crowding = 0.0
        self.crowding_variance = _CROWDING_VARIANCE
        self.usual_crowd = 0.0
        """ln(1 + attempts in flight), averaged over the samples that the level rests on."""
        self.noise = pool.noise
        self.tail = 1.0
        self.sizes: SizeModel | None = None
        self.surprise: Surprise | None = None
        self.former_level: float | None = None
        """The lower level that it jumped up from, at pick `jumped_at`, and may return to."""
        self.jumped_at = 0
        self.answered_level = 0.0
        """The level as of its last answer. Silence since then has not moved it."""
        self.typical = 0.0
        """The mean latency when idle, at the anchor size."""
        self._tilt = 0.0

    # Predicting

    def mean(self, load: int = 0, size: float | None = None) -> float:
        if not self.samples:
            return exp(self.pool.level + self.pool.spread / 2)
        if load or self.sizes:
            return self.typical * self._stretch(load, size)
        return self.typical

    def doubt(self, pick: int, size: float | None = None) -> float:
        """The variance of the logarithm of the mean."""
        variance = self.variance + self.pool.drift * (pick - self.seen_at)
        return variance + self.sizes.doubt(size) if self.sizes else variance

    def quantile(self, deviations: float, load: int, size: float | None) -> float:
        """The latency this many deviations above what was usual when it last answered."""
        if not self.answers:
            return exp(self.pool.level + deviations * sqrt(self.pool.spread + self.pool.noise))
        variance = self.noise * (1 + 1 / self.answers)
        if self.sizes:
            variance += self.sizes.doubt(size)
        return exp(self.answered_level + deviations * sqrt(variance)) * self._stretch(load, size)

    def _stretch(self, load: int, size: float | None) -> float:
        stretch: float = (1 + load) ** self.crowding if load and self.crowding > 0 else 1.0
        return stretch * self.sizes.stretch(size) if self.sizes else stretch

    # Learning

    def answered(self, seconds: float, load: int, size: float | None, pick: int) -> None:
        if size is not None:
            self.pool.sizes.add(size)
            self.sizes = self.sizes or SizeModel(self.pool.sizes, size)
        if load or self.sizes:
            seconds /= self._stretch(load, size)
        sample = log(seconds if seconds > _SHORTEST else _SHORTEST)
        if self.answers:
            self._update(sample - self.level, load, size, pick)
        else:
            self._begin(sample, log1p(load))
        self.answers += 1
        self.answered_level = self.level
        self._finish(pick)

    def outlasted(self, seconds: float, load: int, size: float | None, pick: int) -> None:
        """Learn that an attempt would have taken longer than `seconds`."""
        pool = self.pool
        bound = log(max(seconds / self._stretch(load, size), _SHORTEST))
        if not self.samples:
            self.level, self.variance = (pool.level, pool.spread) if pool.peers else (bound, 1.0)
        variance = self.doubt(pick)
        total = variance + self.noise
        excess = (bound - self.level) / sqrt(total)
        if self.answers and excess > _SURPRISING:
            self._weigh_surprise(bound - self.level, total, pick, at_least=True)
        else:
            # The mean and variance of a normal distribution, given that it is above `excess`.
            excess = max(-8.0, min(8.0, excess))
            rise = sqrt(2 / pi) * exp(-excess * excess / 2) / erfc(excess / sqrt(2))
            self.level += variance / sqrt(total) * rise
            self.variance = variance * (1 - variance / total * rise * (rise - excess))
        self._finish(pick)

    def went_down(self) -> None:
        """Its silence was an outage, and says nothing about its latency."""
        if self.answers:
            self.level, self.surprise = self.answered_level, None
            self._finish(self.seen_at)

    def _begin(self, sample: float, crowd: float) -> None:
        pool = self.pool
        pool.add_peer(sample)
        self.level, self.noise, self.tail = sample, pool.noise, pool.tail
        self.variance, self.usual_crowd = pool.noise, crowd

    def _update(self, residual: float, load: int, size: float | None, pick: int) -> None:
        pool, age = self.pool, pick - self.seen_at
        drifted = pool.drift * age
        variance = self.variance + drifted
        crowd = log1p(load) - self.usual_crowd
        total = variance + crowd * crowd * self.crowding_variance + self.noise
        if self.crowding < 0:
            # Predictions ignore a crowding below 0, but learning must not, or noise would raise it.
            residual -= crowd * self.crowding
        if self.sizes:
            total += self.sizes.doubt(size)

        pool.samples += pool.samples < _JUMP_MEMORY
        # A long gap can hide several jumps, but reveals at most one.
        pool.exposure += age / (1 + age * pool.jump_rate) if age > 20 else age
        if pool.samples == _JUMP_MEMORY:
            pool.exposure *= 1 - 1 / _JUMP_MEMORY
            pool.jumps *= 1 - 1 / _JUMP_MEMORY
        pool.outliers *= 1 - 1 / (pool.samples + 30)

        misfit = residual * residual / total
        surprising = misfit > _SURPRISING**2
        if (surprising or self.surprise) and self._weigh_surprise(residual, total, pick):
            return
        self._learn_noise(residual, min(misfit, _SURPRISING**2), total)
        if surprising:
            self.variance = variance
            return

        pull, gain = residual / total, variance / total
        self.level += variance * pull
        self.variance = variance * (1 - gain)
        if crowd:
            self._learn_crowding(crowd, pull, total, gain)
        if self.sizes and size is not None:
            self.sizes.learn(size, pull, total)
            self.level += self.sizes.move_anchor(size, gain)

        # Climb the likelihood of the drift. Residuals that keep their sign, or that are large after
        # a long gap, call for more; `_tilt` is how far more drift would have moved the level.
        slope = pull * self._tilt + (misfit - 1) * drifted / total / 2
        self._tilt = (1 - gain) * (self._tilt + gain * residual / 2)
        drift = pool.drift * exp(_DRIFT_STEP * slope)
        pool.drift = drift if _LEAST_DRIFT < drift < _MOST_DRIFT else pool.drift

    def _learn_crowding(self, crowd: float, pull: float, total: float, gain: float) -> None:
        before, share = self.crowding, crowd * self.crowding_variance
        self.crowding = max(-0.5, min(1.5, before + share * pull))
        self.crowding_variance += _CROWDING_DRIFT - share * share / total
        # Pivot about the usual load, where the latency is known best.
        self.level -= (max(0.0, self.crowding) - max(0.0, before)) * self.usual_crowd
        self.usual_crowd += gain * crowd

    def _learn_noise(self, residual: float, misfit: float, total: float) -> None:
        pool, answers = self.pool, self.answers
        # A sample says little about the noise when it is the level that was in doubt.
        evidence = self.noise / total
        noise = self.noise * (1 + evidence * (misfit - 1)) + _LEAST_NOISE * evidence
        self.noise += (noise - self.noise) / min(answers + _NOISE_PRIOR, _NOISE_MEMORY)
        pool.noise += (noise - pool.noise) / min(pool.samples + _NOISE_PRIOR, 200)
        tail = exp(min(residual - total / 2, 3.0))
        self.tail += evidence * (tail - self.tail) / min(answers + _TAIL_PRIOR, _TAIL_MEMORY)
        pool.tail += evidence * (tail - pool.tail) / (pool.samples + _TAIL_PRIOR)

    def _weigh_surprise(
        self, residual: float, total: float, pick: int, *, at_least: bool = False
    ) -> bool:
        """Weigh a jump against an outlier, and say whether the level has now jumped."""
        pool, surprise = self.pool, self.surprise
        surprising = residual * residual > _SURPRISING**2 * total
        # Answers are often far too slow for no reason, and seldom far too quick.
        by_chance = max(pool.outliers, 0.002) * (1.0 if residual > 0 else 0.2)
        if surprise is not None:
            # A sample backs the jump if it is nearer to the new level than to the old.
            if residual / surprise.shift > 0.5 or (surprising and residual * surprise.shift > 0):
                surprise.odds *= _BACKING / by_chance
                surprise.samples += 1
                beyond = residual - surprise.shift
                same_level = beyond * beyond < 2 * _SURPRISING**2 * self.noise
                surprise.shift += beyond / surprise.samples if same_level else beyond
            else:
                # It was an outlier, unless the peer has had time to jump back.
                age = pick - self.seen_at
                outlier = 1 / (1 + surprise.odds * age / (age + SPELL))
                pool.outliers += outlier * (surprise.shift > 0) / (pool.samples + 30)
                pool.jumps += (1 - outlier) * _SOFT
                surprise = self.surprise = None
        if surprise is None:
            if not surprising:
                return False
            surprise = self.surprise = Surprise(
                residual, self._jump_chance(residual, pick) / by_chance
            )
        if surprise.odds < _CONVINCING or surprise.samples < 2:
            return False
        self._jump(surprise, pick, at_least)
        return True

    def _jump_chance(self, residual: float, pick: int) -> float:
        chance = _UP * (1 - exp(-self.pool.jump_rate * max(1, pick - self.seen_at)))
        if residual < 0 and self.former_level is not None:
            return chance + 0.2
        # A level that rests on one sample may itself have been an outlier.
        return chance + self.pool.outliers if residual < 0 and self.answers == 1 else chance

    def _jump(self, surprise: Surprise, pick: int, at_least: bool) -> None:
        self.pool.jumps += self.answers > 2
        if surprise.shift > 0 and self.former_level is None:
            self.former_level, self.jumped_at = self.level, pick
        self.level += surprise.shift + (_BEYOND_THE_BOUND if at_least else 0.0)
        self.variance = self.noise / surprise.samples + (_BEYOND_THE_BOUND**2 if at_least else 0.0)
        self._tilt = 0.0
        self.surprise = None

    def _finish(self, pick: int) -> None:
        self.samples += 1
        self.seen_at = pick
        if self.former_level is not None and self.level < self.former_level + 0.15:
            self.former_level = None
        self.typical = exp(self.level + self.noise / 2) * self.tail
        if surprise := self.surprise:
            self.typical *= (1 + surprise.odds * exp(surprise.shift)) / (1 + surprise.odds)

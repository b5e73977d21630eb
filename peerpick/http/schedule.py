"""Who fetches what, and when. There is no I/O here, and the time is always passed in.

The scheduler says which hosts could usefully work now, and the picker chooses among them. It tells
the picker how each transfer went, as the seconds that one `BLOCK` takes, so that ranges of any
length can be compared.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum

from peerpick.errors import BudgetExhausted, Miss, NoPeerAwake, PeerFailed, PeersBusy
from peerpick.http.errors import BadRange, DownloadError, Unusable
from peerpick.http.forecast import Forecast
from peerpick.http.hosts import Host, Source
from peerpick.http.job import Job
from peerpick.http.offers import Offer, Offers
from peerpick.http.purse import Purse
from peerpick.http.transfer import SAMPLE_BYTES, Transfer
from peerpick.picker import Picker

BLOCK = 1 << 20

_SHORTEST_PATIENCE = 0.2
# A host that has never answered is given up on sooner, since the URL may simply be wrong.
_STRANGER_PATIENCE = 2.0
_CLEARLY_FASTER = 1.3
# A transfer with less than this share of the best one's rate makes way for any untried host.
_POOR = 0.4
_RATE_GOES_STALE = 15.0
_CRAWLING_RATE, _CRAWLING_SECONDS = 16e3, 3.0


class _Turn(IntEnum):
    """The order in which a free connection is offered."""

    SAMPLED = 0  # it has shown its sample, and has yet to show its rate
    IDLE = 1
    HOST_FAILING = 2
    FAILING = 3
    BUSY = 4


class Scheduler:
    def __init__(self, picker: Picker[str], connections: int, timeout: float, purse: Purse) -> None:
        self.hosts: dict[str, Host] = {}
        self.jobs: list[Job] = []
        self.transfers: list[Transfer] = []
        self.queued = 0
        """Roughly the bytes of the files that are not yet among `jobs`."""
        self._picker = picker
        self.connections = connections
        self._timeout = timeout
        self._purse = purse

    def host(self, name: str) -> Host:
        if name not in self.hosts:
            self.hosts[name] = Host(name, self._purse.prices.get(name, 0.0))
            self._picker.add(name)
        return self.hosts[name]

    def plan(self, now: float) -> None:
        """Bring `transfers` up to date. Call this when anything ends, and every few moments."""
        forecast = self._forecast(now)
        for transfer in self.transfers.copy():
            self._review(transfer, forecast)
        for job in self.jobs:
            job.elect(now)
            job.error = job.error or self._dead_end(job)
        for transfer in [t for t in self.transfers if t.retired or t.job.error]:
            self.finish(transfer, now)
        while len(self.transfers) < self.connections:
            if not self._fill(self._forecast(now)):
                return
        self._swap(self._forecast(now))

    def _forecast(self, now: float) -> Forecast:
        hosts = self.hosts.values()
        return Forecast(now, self.jobs, self.transfers, hosts, self.connections, self.queued)

    # Starting transfers

    def _fill(self, forecast: Forecast) -> bool:
        """Put one free connection to work."""
        work = [Offers(job, forecast, self._purse) for job in self.jobs if not job.error]
        turns = {offers: self._turns(offers, forecast.now) for offers in work}
        last_first = sorted(work, key=lambda offers: -offers.finish)
        for turn in _Turn:
            for order, make in ((work, Offers.unclaimed), (last_first, Offers.split)):
                for offers in order:
                    sources = turns[offers].get(turn, ())
                    if self._start(filter(None, (make(offers, s) for s in sources)), forecast.now):
                        return True
        return False

    def _turns(self, offers: Offers, now: float) -> dict[_Turn, list[Source]]:
        # A host gets a second connection only if that leaves one for each of the others.
        hosts = {source.host for source in offers.candidates}
        spare = sum(max(1, host.connections) for host in hosts) < self.connections
        limit = offers.job.file.host_connections or self.connections
        turns: dict[_Turn, list[Source]] = {}
        for source in self._in_line(offers.candidates, now):
            host = source.host
            if host.connections:
                if not spare or host.connections >= min(limit, host.most_connections):
                    continue
                turn = _Turn.BUSY
            elif source.failing:
                turn = _Turn.FAILING if source.trouble.failures else _Turn.HOST_FAILING
            else:
                turn = _Turn.SAMPLED if source.version and host.rate is None else _Turn.IDLE
            if turn is not _Turn.BUSY or not (host.trouble.failures or host.latency is None):
                turns.setdefault(turn, []).append(source)
        return turns

    def _in_line(self, sources: Iterable[Source], now: float) -> Iterator[Source]:
        """Those that may be asked now. Strangers come a few at a time, in the publisher's order."""
        strangers = 0
        for source in sources:
            host = source.host
            stranger = not (host.rate or host.latency or source.failing)
            strangers += stranger
            if source.due(now) and not (stranger and strangers > self.connections):
                yield source

    def _start(self, offers: Iterable[Offer], now: float) -> bool:
        by_host: dict[str, Offer] = {}
        for offer in offers:
            by_host.setdefault(offer.source.host.name, offer)
        if not by_host:
            return False
        try:
            lease = self._picker.pick(by_host, size=BLOCK)
        except PeersBusy as busy:
            if busy.retry_after:  # The picker remembers a pause from before this run.
                for offer in by_host.values():
                    reason = "it asked for a pause"
                    offer.source.trouble.note(now, reason, busy.retry_after, self._timeout)
            return False
        except NoPeerAwake:
            for offer in by_host.values():
                offer.source.drop("the picker has it banned or asleep")
            return False
        offer = by_host[lease.peer]
        host = offer.source.host
        transfer = Transfer(
            offer.job, offer.source, offer.kind, *offer.claim, offer.asked, lease, now
        )
        transfer.reserved = self._purse.reserve(host, transfer.billable)
        host.connections += 1
        self.transfers.append(transfer)
        offer.job.transfers.append(transfer)
        if victim := offer.victim:
            victim.end = transfer.start
            if not victim.remaining:
                self._take_back(victim, self._forecast(now))
        return True

    def _swap(self, forecast: Forecast) -> None:
        """Give the slowest connection to an untried host, or to one that is clearly faster."""
        now = forecast.now
        rates = {t: rate for t in self.transfers if (rate := t.rate(now))}
        movable = [t for t in rates if t.job.divisible and t.source.ranges and not t.reserved]
        if not movable:
            return
        worst = min(movable, key=rates.__getitem__)
        rate, seconds = rates[worst], min(forecast.finish(worst), forecast.time_left)
        # One connection at a time explores, but those that bring little have little to lose.
        exploring = len(rates) == len(self.transfers) or rate < _POOR * max(rates.values())

        def promising(source: Source) -> bool:
            host, latency = source.host, forecast.latency(source.host)
            if host.connections or not source.ranges or host.price > worst.source.host.price:
                return False
            if source.failing:
                retry = now - max(source.trouble.retry_at, host.trouble.retry_at)
                if retry < (_STRANGER_PATIENCE if host.rate else _RATE_GOES_STALE):
                    return False
            if host.rate is None or now - host.rated_at > _RATE_GOES_STALE * len(self.hosts) ** 0.5:
                return exploring and seconds > 20 * latency
            return host.rate * (seconds - 2 * latency) > _CLEARLY_FASTER * rate * seconds

        job = worst.job
        if better := [s for s in self._in_line(job.candidates(), now) if promising(s)]:
            self._replace(worst, better, now)

    def _replace(self, worst: Transfer, better: list[Source], now: float) -> None:
        """End `worst` only once another has started, since the picker may have none to give."""
        end, worst.end = worst.end, worst.position
        offers = Offers(worst.job, self._forecast(now), self._purse)
        if self._start(filter(None, map(offers.unclaimed, better)), now):
            self.finish(worst, now)
        else:
            worst.end = end

    # Ending transfers

    def _review(self, transfer: Transfer, forecast: Forecast) -> None:
        now, source = forecast.now, transfer.source
        if transfer.useful and transfer.job.divisible:
            self._recover(source)
        if transfer.admitted and (rate := transfer.rate(now)) and not forecast.overdue(transfer):
            source.host.rate, source.host.rated_at = rate, now
        if transfer.admitted and now - transfer.started > _CRAWLING_SECONDS:
            source.crawling = forecast.rate(transfer) < _CRAWLING_RATE
        if source.dropped:
            self.finish(transfer, now)
        elif now - transfer.useful_at > self._timeout:
            trickled = transfer.heard_at > transfer.useful_at
            self.finish(transfer, now, PeerFailed("it only trickles" if trickled else "timed out"))
        elif self._silent(transfer, forecast):
            self._take_back(transfer, forecast)

    def _silent(self, transfer: Transfer, forecast: Forecast) -> bool:
        """Whether to hang up well before the timeout."""
        host, job = transfer.source.host, transfer.job
        patience = max(_SHORTEST_PATIENCE, 4 * forecast.usual_wait(transfer))
        patience *= 1.3**host.silences if host.latency else 2.0 ** (host.silences + 1)
        if forecast.now - transfer.heard_at < patience:
            return False
        if transfer.admitted and not (job.divisible and transfer.source.ranges):
            return False  # It would have to start from the first byte again.
        # If every host is quiet, the trouble is probably at our end.
        if any(t.heard_at > transfer.heard_at + patience / 2 for t in self.transfers if t.received):
            return True
        crowded = len(self.transfers) >= self.connections
        return crowded and any(
            not s.host.connections and s.due(forecast.now) for s in job.candidates()
        )

    def _take_back(self, transfer: Transfer, forecast: Forecast) -> None:
        late = forecast.overdue(transfer)
        transfer.source.host.silences = min(transfer.source.host.silences + late, 32)
        self.finish(transfer, forecast.now, PeerFailed("it went silent") if late else None)

    def finish(self, transfer: Transfer, now: float, error: Exception | None = None) -> None:
        """Free the connection and the claim, and learn from how it went. A repeat does nothing."""
        if transfer.lease.settled:
            return
        job, source, host = transfer.job, transfer.source, transfer.source.host
        self.transfers.remove(transfer)
        job.transfers.remove(transfer)
        host.connections -= 1
        transfer.retire()
        if transfer.admitted and job.missing and not job.divisible:
            job.start_over()
        elif transfer.useful:
            self._recover(source)

        spend = self._purse.settle(host, transfer.reserved, transfer.billable)
        if isinstance(error, Miss):
            source.drop(str(error))
            transfer.lease.miss()
        elif isinstance(error, BadRange):
            source.ranges, host.problem = False, str(error)
            transfer.lease.cancel(spend=spend)
        elif isinstance(error, PeerFailed):
            self._note_failure(transfer, error, now)
            transfer.lease.failure(error.retry_after, spend=spend)
        elif source.dropped and host.distrusted:
            transfer.lease.failure(spend=spend)
        elif transfer.admitted:
            self._note_success(transfer, now, spend)
        else:
            transfer.lease.cancel(spend=spend)

    def _recover(self, source: Source) -> None:
        if source.failing or source.host.silences:
            source.trouble.clear()
            source.host.trouble.clear()
            source.host.silences = 0

    def _note_success(self, transfer: Transfer, now: float, spend: float) -> None:
        source, host = transfer.source, transfer.source.host
        rate = transfer.rate(now)
        if rate is None and transfer.received >= BLOCK / 8:
            rate = transfer.rate_so_far(now)
        if rate is None:
            if not transfer.job.missing:
                self._recover(source)
            if transfer.position < min(transfer.asked[1], transfer.job.end):
                transfer.lease.cancel(spend=spend)
                return
            transfer.lease.success(now - transfer.started, size=transfer.received, spend=spend)
        else:
            host.rate, host.rated_at = rate, now
            seconds = min((host.latency or 0) + BLOCK / rate, 10 * self._picker.timeout)
            transfer.lease.success(seconds, size=BLOCK, spend=spend)
        source.last_success = transfer.lease

    def _note_failure(self, transfer: Transfer, error: PeerFailed, now: float) -> None:
        source, host = transfer.source, transfer.source.host
        host.problem = str(error)
        if isinstance(error, Unusable):
            source.drop(str(error))
            return
        if host.connections:
            # It may be objecting to a second connection, while the first does well.
            host.most_connections = host.connections
        known = any(host.latency for host in self.hosts.values()) or error.retry_after is not None
        patience = self._timeout if known else min(self._timeout, _STRANGER_PATIENCE)
        for trouble in (source.trouble, host.trouble):
            trouble.note(now, str(error), error.retry_after, patience)

    def _dead_end(self, job: Job) -> Exception | None:
        """Why the job cannot go on, if it cannot."""
        if job.complete or any(t.admitted and not t.source.hopeless for t in job.transfers):
            return None
        usable = job.candidates()
        paying = any(transfer.reserved for transfer in self.transfers)
        too_dear = [s for s in usable if s.host.price and not paying and self._too_dear(job, s)]
        if not all(source.hopeless or source in too_dear for source in usable):
            return None
        if too_dear:
            return BudgetExhausted("the budget ran out")
        return DownloadError(job.obituary())

    def _too_dear(self, job: Job, source: Source) -> bool:
        least = (
            min(SAMPLE_BYTES, job.missing.total)
            if job.agrees(source)
            else min(SAMPLE_BYTES, job.end)
        )
        if job.size and not (source.ranges and (job.divisible or job.version is None)):
            least = job.size
        return self._purse.affordable(source.host) < least

"""One request in flight: the bytes that it is to bring, and how fast they are coming."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from peerpick.http.hosts import Source
from peerpick.http.replies import USEFUL_BYTES
from peerpick.http.spans import Span
from peerpick.lease import Lease

if TYPE_CHECKING:
    from peerpick.http.job import Job

SAMPLE_BYTES = 4096

# The rate is that of the last one to two windows: long enough to span several chunks, and short
# enough to notice a host that slows down.
_WINDOW = 0.25
# A body is judged after this long, or after two round trips if that is longer.
_SHORTEST_TRIAL = 0.06


class Kind(Enum):
    SAMPLE = auto()  # the first bytes, to learn which version a host has; none is kept
    RANGE = auto()
    WHOLE = auto()  # a plain request, whose bytes before `start` are skipped


@dataclass(slots=True, eq=False)
class Transfer:
    """It claims the bytes from `position` to `end`. Others may take the tail of that claim."""

    job: Job
    source: Source
    kind: Kind
    start: int
    end: int
    asked: Span
    lease: Lease[Any]
    started: float
    reserved: float = 0.0
    answered: float | None = None
    admitted: bool = False
    """Its reply is of the version being fetched."""
    retired: bool = False
    """Nothing more is wanted from it."""
    received: int = 0
    billable: int = 0
    """The most bytes that the host may have sent."""
    position: int = 0
    heard_at: float = 0.0
    useful_at: float = 0.0
    _useful_mark: int = 0
    _older: tuple[float, int] = (0.0, 0)
    _newer: tuple[float, int] = (0.0, 0)

    def __post_init__(self) -> None:
        self.position = self.start
        self.billable = self.asked[1] - self.asked[0]
        self.heard_at = self.useful_at = self.started

    @property
    def remaining(self) -> int:
        return self.end - self.position

    def retire(self) -> None:
        self.end, self.retired = self.position, True

    def answer(self, now: float) -> None:
        self.answered = self.heard_at = self.useful_at = now
        self._older = self._newer = now, 0
        host, latency = self.source.host, now - self.started
        host.latency = latency if host.latency is None else (host.latency + latency) / 2

    def hear(self, count: int, now: float) -> None:
        host = self.source.host
        host.received += count
        host.gap = max(now - self.heard_at, host.gap * 0.95)
        self.received += count
        self.heard_at = now
        if now - self._newer[0] >= _WINDOW:
            self._older, self._newer = self._newer, (now, self.received)
        if self.received - self._useful_mark >= USEFUL_BYTES:
            self._useful_mark, self.useful_at = self.received, now

    @property
    def useful(self) -> bool:
        """Whether it has brought enough new bytes to show that its host works."""
        return self.position - self.start >= USEFUL_BYTES

    def rate(self, now: float) -> float | None:
        """Bytes a second of late, or None while it is too early to say."""
        if self.answered is None:
            return None
        if now - self.answered < max(_SHORTEST_TRIAL, 2 * (self.answered - self.started)):
            return None
        return self.rate_so_far(now)

    def rate_so_far(self, now: float) -> float:
        since, before = self._older
        return max(1.0, (self.received - before) / max(now - since, 1e-4))

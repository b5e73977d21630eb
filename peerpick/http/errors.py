"""What the HTTP layer raises."""

from peerpick.errors import PeerFailed, PeerpickError


class InputError(PeerpickError, ValueError):
    """A URL, name, hash, list or Metalink cannot be used. The message says which, and why."""


class DownloadError(PeerpickError):
    """A file could not be fetched. What did arrive is kept for the next try."""


class Unusable(PeerFailed):
    """A URL's answer is such that asking it again would not help."""


class BadRange(PeerFailed):
    """A URL cannot be trusted with ranges, though it may still serve the whole file."""

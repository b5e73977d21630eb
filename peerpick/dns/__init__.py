"""A DNS resolver and a forwarder that ask the best of several upstreams."""

from peerpick.dns.answers import Answer
from peerpick.dns.forwarder import Forwarder
from peerpick.dns.resolver import Resolver
from peerpick.dns.settings import Options
from peerpick.dns.upstream import ConfigError

__all__ = ["Answer", "ConfigError", "Forwarder", "Options", "Resolver"]

"""The agent: DNS forwarders and mirror proxies from one file, for programs in any language."""

from peerpick.agent.config import Config, ConfigError, read_config
from peerpick.agent.service import Agent

__all__ = ["Agent", "Config", "ConfigError", "read_config"]

"""A simulated network of flapping hosts, in virtual time or on real sockets."""

from pathlib import Path

from simnet import world
from simnet.clock import run_virtual
from simnet.comparing import compare
from simnet.http import HttpNetwork
from simnet.network import Network
from simnet.players import Player
from simnet.report import Comparison
from simnet.scenario import Scenario, ScenarioError, load, parse
from simnet.trace import read as read_trace

__all__ = [
    "Comparison",
    "Network",
    "Player",
    "Scenario",
    "ScenarioError",
    "compare",
    "load",
    "parse",
    "read_trace",
    "run_virtual",
    "serve",
    "simulate",
]


def serve(scenario: str | Path | Scenario, seed: int = 0) -> HttpNetwork:
    """A scenario's hosts as HTTP servers on loopback, for `async with`. See its `urls`."""
    return HttpNetwork(world.build(load(scenario), seed).hosts)


def simulate(scenario: str | Path | Scenario, seed: int = 0) -> Network:
    """The same hosts with no sockets, for `async with` under `run_virtual`."""
    return Network(world.build(load(scenario), seed).hosts)

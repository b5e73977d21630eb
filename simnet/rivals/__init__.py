"""The rules that load balancers and resolvers use, written from their documentation.

They run as policies in a real picker, so they get the same failover and the same back-off as
peerpick's own. Nobody gets active health checks.
"""

from collections.abc import Callable
from functools import partial

from peerpick.policies import Policy
from simnet.rivals.balancers import LeastRequest, PeakEwma, RandomChoice, RoundRobin
from simnet.rivals.bandits import EpsilonGreedy, Thompson
from simnet.rivals.resolvers import DecayingSrtt, LeastOutstanding, RttBand

BALANCERS: dict[str, Callable[[], Policy]] = {
    "random": RandomChoice,
    "round-robin": RoundRobin,
    "peak-ewma": PeakEwma,
    "envoy": LeastRequest,
    "dnsdist": LeastOutstanding,
    "dnsdist-penalty": partial(LeastOutstanding, penalise=True),
    "bind": DecayingSrtt,
    "bind-2%": partial(DecayingSrtt, decay=0.98),
    "unbound": RttBand,
}
BANDITS: dict[str, Callable[[], Policy]] = {"epsilon-greedy": EpsilonGreedy, "thompson": Thompson}
RIVALS = BALANCERS | BANDITS

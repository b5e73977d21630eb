"""Truthful payment of peers.

Each peer names a price per delivery. A mechanism learns who really delivers, hands out the turns
and works out what each delivery earns, so that no peer gains by lying about its price. Moving the
money is the caller's job.

From chapter 3 of Sharma's thesis, which is joint work with Babaioff and Slivkins.
"""

from peerpick.market.account import Account, Entry, Statement
from peerpick.market.elimination import Elimination
from peerpick.market.explore_commit import ExploreThenCommit
from peerpick.market.mechanism import Mechanism, Offer, Turn
from peerpick.market.psim import PSim

__all__ = [
    "MECHANISMS",
    "Account",
    "Elimination",
    "Entry",
    "ExploreThenCommit",
    "Mechanism",
    "Offer",
    "PSim",
    "Statement",
    "Turn",
]

MECHANISMS = {"explore-then-commit": ExploreThenCommit, "psim": PSim, "elimination": Elimination}

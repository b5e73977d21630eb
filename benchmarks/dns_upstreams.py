"""The upstreams of the DNS benchmarks. They share no code with simnet or with peerpick.

Every contestant meets the same draws: they depend on the seed, the name and the upstream.
"""

import asyncio
import time
from collections import Counter
from functools import partial
from math import log
from random import Random

MEANS = (0.008, 0.012, 0.020, 0.035, 0.070, 0.150)
JITTER = 0.3  # of the logarithm
SLOW_SHARE, SLOW_MEAN = 0.03, 0.1
SERVFAIL, REFUSED = 2, 5

# For each case: which upstreams have which fault, from and until what share of the run.
CASES = {
    "steady": [],
    "silent": [(0, "silent", 0.25, 0.65), (1, "silent", 0.25, 0.65)],
    "slow": [(0, "slow", 0.33, 2)],
    "loss": [(0, "loss", 0, 2)],
    "servfail": [(0, "servfail", 0, 2)],
    "closed": [(0, "closed", 0.5, 2), (1, "refused", 0.5, 2)],
    "slow-names": [],
}


class Model:
    def __init__(self, case, rank, seed):
        self.case, self.rank, self.seed = case, rank, seed
        self.asked = Counter()

    def fault(self, progress):
        for rank, fault, start, end in CASES[self.case]:
            if rank == self.rank and start <= max(progress, 0) < end:
                return fault
        return None

    def reply(self, query, progress):
        """The seconds to wait and the reply, or None for no reply."""
        end = query.index(0, 12) + 5
        name = query[12 : end - 4].lower()
        self.asked[name] += 1
        rng = Random(f"{self.seed} {name} {self.rank} {self.asked[name]}")
        fault = self.fault(progress)
        if fault in ("silent", "closed") or (fault == "loss" and rng.random() < 0.1):
            return None
        rcode = {"servfail": SERVFAIL, "refused": REFUSED}.get(fault, 0)
        seconds = rng.lognormvariate(log(MEANS[self.rank]) - JITTER**2 / 2, JITTER)
        seconds *= 10 if fault == "slow" else 1
        if self.case == "slow-names":
            rng = Random(f"{self.seed} {name}")
        if rng.random() < SLOW_SHARE:
            seconds += rng.expovariate(1 / SLOW_MEAN)
        edns = query[11] > 0
        header = query[:2] + bytes([0x81, 0x80 | rcode, 0, 1, 0, not rcode, 0, 0, 0, edns])
        answer = b"" if rcode else b"\xc0\x0c\0\1\0\1\0\0\1\x2c\0\4\xc6\x33\x64\1"
        opt = b"\0\0\x29\4\xd0\0\0\0\0\0\0" if edns else b""
        return 0.0005 if rcode else seconds, header + query[12:end] + answer + opt


class _Server(asyncio.DatagramProtocol):
    def __init__(self, model, start, seconds):
        self.model, self.start, self.seconds = model, start, seconds
        self.received = 0

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, client):
        progress = (time.monotonic() - self.start) / self.seconds
        self.received += progress >= 0
        if outcome := self.model.reply(query, progress):
            asyncio.get_running_loop().call_later(outcome[0], self._send, outcome[1], client)

    def _send(self, reply, client):
        if not self.transport.is_closing():
            self.transport.sendto(reply, client)


async def _serve(models, start, seconds):
    loop = asyncio.get_running_loop()
    servers = {}
    for address, model in models.items():
        make = partial(_Server, model, start, seconds)
        transport, servers[address] = await loop.create_datagram_endpoint(make, (address, 53))
        for rank, fault, begins, _ in CASES[model.case]:
            if (rank, fault) == (model.rank, "closed"):
                loop.call_at(start + begins * seconds, transport.close)
    await asyncio.sleep(start + seconds + 2.5 - time.monotonic())
    return {address: server.received for address, server in servers.items()}


def serve(models, start, seconds):
    """Serve each model on port 53 of its address, and return how many queries each received."""
    return asyncio.run(_serve(models, start, seconds))

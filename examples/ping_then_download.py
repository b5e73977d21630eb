"""Full feedback: ping every mirror in the background, and download from the leader."""

from collections import Counter

import simnet
from peerpick import Picker

MIRRORS = simnet.parse("""
hosts = [
  { name = "far", latency = 0.15, bandwidth = 2e7 },
  { name = "near", latency = 0.01, bandwidth = 2e7, spells = [{ start = 200, down = "refusing" }] },
  { name = "middling", latency = 0.06, bandwidth = 2e7 },
]
""")


async def download_for_a_while(policy):
    before, after = Counter(), Counter()
    async with simnet.simulate(MIRRORS) as network:
        # Rewards fall from 1 to 0 over `reward_scale`, so set it to suit the pings.
        picker = Picker(network.hosts, policy, reward_scale=0.2, clock=network.now, seed=0)

        async def download(mirror):
            await network.fetch(mirror, size=10e6)
            return mirror

        async with picker.probing(network.fetch, every=0.25):
            while network.now() < 300:
                (before if network.now() < 200 else after)[await picker.call(download)] += 1
    return before, after


if __name__ == "__main__":
    for policy in ("ftal", "hedge", "ftpl"):
        before, after = simnet.run_virtual(download_for_a_while(policy))
        leaders = (max(counts, key=counts.get) for counts in (before, after))
        print("{}: led by {}, and by {} once that is down".format(policy, *leaders))

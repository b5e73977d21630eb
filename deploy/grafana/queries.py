"""PromQL for the dashboard. It reads no recording rule, so the dashboard works by itself.

Over a fleet, rates are summed before they are divided, and buckets before a quantile is taken.
"""

_WINDOW = "[$__rate_interval]"


def series(name: str, *matchers: str) -> str:
    """A metric of the chosen instances and pools. The truth has an instance of its own."""
    chosen = ['pool=~"$pool"', *matchers]
    if name.startswith("simnet_"):
        return f"{name}{{{', '.join(chosen)}}}"
    return of_agents(name, *chosen)


def of_agents(name: str, *matchers: str) -> str:
    chosen = ", ".join(['instance=~"$instance"', *matchers])
    return f"peerpick_{name}{{{chosen}}}"


def total(name: str, by: str = "pool") -> str:
    return f"sum by ({by}) ({series(name)})"


def rate(name: str, *matchers: str, by: str = "pool") -> str:
    return f"sum by ({by}) (rate({series(name, *matchers)}{_WINDOW}))"


def ratio(part: str, whole: str) -> str:
    """`part` may have more labels than `whole`. An idle pool gives a gap, where 0/0 is NaN."""
    return f"{part} / on (pool) group_left () ({whole} > 0)"


def quantile(share: float, name: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{name}_bucket', by='pool, le')})"


def change_per(gauge: str, counter: str) -> str:
    """How far a gauge moved for each count, leaving out any process that restarted meanwhile."""
    restarted = f"resets({series(counter)}{_WINDOW}) > 0"
    part, whole = (
        f"sum by (pool) (delta({series(name)}{_WINDOW}) unless {restarted})"
        for name in (gauge, counter)
    )
    return ratio(part, whole)


def agreement(name: str, by: str) -> str:
    """For a gauge of 0 or 1: that value where the instances agree, and 0.5 where they do not."""
    return f"(min by ({by}) ({series(name)}) + max by ({by}) ({series(name)})) / 2"

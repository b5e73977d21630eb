"""The true figures, for Prometheus, to set beside the pickers' estimates."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from simnet.driver import Driver
from simnet.truth import judge


class TruthCollector(Collector):
    def __init__(self, *drivers: Driver) -> None:
        self._drivers = drivers

    def collect(self) -> Iterator[Metric]:
        regret, best_awake, up = (
            GaugeMetricFamily(f"simnet_{name}", doc, labels=["pool"])
            for name, doc in (
                ("true_regret_seconds", "Cost paid less the best ordering's true cost."),
                ("true_best_awake_cost_seconds", "True cost of the best host that was up."),
                ("hosts_up", "Hosts that are really up."),
            )
        )
        for driver in self._drivers:
            pool, truth = [driver.pickers[0].name], judge(driver.world, driver.log())
            regret.add_metric(pool, float((truth.cost - truth.best_ordering).sum()))
            best_awake.add_metric(pool, float(truth.best_awake.sum()))
            up.add_metric(pool, driver.network.hosts_up())
        yield from (regret, best_awake, up)

import pytest

from deploy.alert_trial import CASES, fires
from tests.deploy.helpers import DEPLOY, read_yaml, rules, succeeds


def test_promtool_accepts_the_configuration_and_its_cases_pass(program):
    succeeds(program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")
    succeeds(program("promtool"), "test", "rules", DEPLOY / "prometheus/rules_test.yml")


def test_every_alert_says_what_to_do_and_has_a_case_in_which_it_fires():
    tests = read_yaml("prometheus/rules_test.yml")["tests"]
    fired = {c["alertname"] for test in tests for c in test["alert_rule_test"] if c["exp_alerts"]}
    alerts = [rule for rule in rules() if "alert" in rule]
    assert {rule["alert"] for rule in alerts} == fired
    assert all(rule["annotations"]["action"] and rule["labels"]["severity"] for rule in alerts)


@pytest.mark.parametrize(
    "name",
    [
        "random, flapping hosts",
        "stuck on a peer that turns 8 times slower",
        "stuck on a peer that starts to fail 15%",
        "adaptive, flapping hosts",
        "adaptive, flapping, 5 s timeout",
    ],
)
def test_the_selection_alert_tells_poor_from_good_in_simnet(program, name):
    program("promtool")
    assert fires(CASES[name], seed=0) == CASES[name].poor

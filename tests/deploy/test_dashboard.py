import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.helpers import DEPLOY, dashboard, interpolated, panels, read_yaml, succeeds

HERE = Path(__file__).parent
COMMITTED = DEPLOY / "grafana/peerpick.json"


def test_the_committed_json_is_what_the_generator_makes():
    made = succeeds(sys.executable, "-m", "deploy.grafana.dashboard")
    assert json.loads(made) == dashboard(), "run `make dashboard`"


def test_every_panel_explains_itself_and_follows_the_variables():
    variables = [variable["name"] for variable in dashboard()["templating"]["list"]]
    assert variables == ["datasource", "instance", "pool"]
    for panel in panels():
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert panel["type"] == "stat" or panel["options"]["legend"]["showLegend"]
        for target in panel["targets"]:
            assert target["legendFormat"] and target["datasource"]["uid"] == "${datasource}"
            for name, matchers in re.findall(r"\b(peerpick_\w+)(\{.*?\})?", target["expr"]):
                assert "$instance" in matchers
                assert "$pool" in matchers or name.startswith(("peerpick_agent", "peerpick_fleet"))


def test_the_panels_tile_the_page():
    cells = [
        (place["x"] + x, place["y"] + y)
        for place in (panel["gridPos"] for panel in dashboard()["panels"])
        for x in range(place["w"])
        for y in range(place["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


def test_grafanas_own_types_accept_it_and_refuse_mistakes(program, tmp_path):
    program("node")
    tsc = program(str(HERE / "node_modules/.bin/tsc"))  # `make tools` installs it.
    good = COMMITTED.read_text()
    versions = {
        "good": good,
        "bad_value": good.replace('"showPoints": "never"', '"showPoints": "rarely"', 1),
        "bad_option": good.replace('"mergeValues"', '"mergeValue"', 1),
        "bad_key": good.replace('"graphTooltip"', '"graphToolTip"', 1),
    }
    types = json.dumps(str(HERE / "dashboard_types"))
    for name, text in versions.items():
        source = f"import type {{ Checked }} from {types};\nexport const board: Checked = {text}"
        (tmp_path / f"{name}.ts").write_text(source)
    options = "--noEmit --strict --skipLibCheck --lib es2022 --module preserve"
    command = [tsc, *options.split(), *(f"{name}.ts" for name in versions)]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    refused = set(re.findall(r"(\w+)\.ts\(\d+,\d+\): error", checked.stdout))
    assert refused == versions.keys() - {"good"}, checked.stdout


def test_those_types_are_of_the_grafana_that_compose_runs():
    version = json.loads((HERE / "package.json").read_text())["devDependencies"]["@grafana/schema"]
    assert read_yaml("compose.yaml")["services"]["grafana"]["image"].endswith(f":{version}")


# A busy instance, a quiet one, and one that restarted two minutes ago. A sample each minute.
FLEET = {
    "requests_total": {"busy": "0+900x10", "quiet": "0+100x10"},
    "failed_requests_total": {"busy": "0x10", "quiet": "0+50x10"},
    "picks_total": {"busy": "0+900x10", "quiet": "0+100x10"},
    'peer_picks_total,peer="a"': {"busy": "0+150x10", "quiet": "0+100x10"},
    'peer_awake,peer="a"': {"busy": "1x10", "quiet": "0x10"},
    'request_seconds_bucket,le="1"': {"busy": "0+900x10", "quiet": "0+50x10"},
    'request_seconds_bucket,le="2"': {"busy": "0+900x10", "quiet": "0+100x10"},
    'request_seconds_bucket,le="+Inf"': {"busy": "0+900x10", "quiet": "0+100x10"},
    "costed_picks_total": {"busy": "0+900x10", "quiet": "0+100x10", "new": "9000x8 0 0"},
    "estimated_regret_seconds": {"busy": "0+9x10", "quiet": "0+11x10", "new": "500x8 0 0"},
    "budget": {"busy": "100x10", "quiet": "1000x10"},
    "budget_left": {"busy": "5x10", "quiet": "900x10"},
}


@pytest.mark.parametrize(
    ("title", "target", "instance", "labels", "expected"),
    [
        ("Regret per request", 0, ".+", "", 0.02),
        ("Regret per request", 0, "quiet", "", 0.11),
        ("Total regret", 0, ".+", "", 200),
        ("Latency", 2, ".+", "", 1.8),
        ("Failures", 0, ".+", "", 0.05),
        ("Failures", 0, "quiet", "", 0.5),
        ("Peers over time", 0, ".+", 'peer="a"', 0.5),
        ("Peers over time", 0, "busy", 'peer="a"', 1),
        ("Share of attempts", 0, ".+", 'peer="a"', 0.25),
        ("Share of budget left", 0, ".+", "", 0.05),
        ("Budget left", 0, ".+", "", 905),
    ],
)
def test_a_fleet_adds_up(program, tmp_path, title, target, instance, labels, expected):
    inputs = []
    for key, instances in FLEET.items():
        name, _, own = key.partition(",")
        for each, values in instances.items():
            series = f'peerpick_{name}{{pool="p",instance="{each}",{own}}}'
            inputs.append({"series": series, "values": values})
    [query] = [panel["targets"][target]["expr"] for panel in panels() if panel["title"] == title]
    check = {
        "expr": f"round(1000 * ({interpolated(query, instance)}))",
        "eval_time": "10m",
        "exp_samples": [{"labels": f'{{pool="p",{labels}}}', "value": round(1000 * expected)}],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "fleet.json").write_text(json.dumps({"tests": [test]}))
    succeeds(program("promtool"), "test", "rules", tmp_path / "fleet.json")

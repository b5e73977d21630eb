import json
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def rules():
    return [
        rule for group in read_yaml("prometheus/rules.yml")["groups"] for rule in group["rules"]
    ]


def dashboard():
    return json.loads((DEPLOY / "grafana/peerpick.json").read_text())


def panels():
    return [panel for panel in dashboard()["panels"] if panel["type"] != "row"]


def interpolated(query, instance=".+", pool=".+"):
    """A panel's query as Grafana would send it."""
    values = {"instance": instance, "pool": pool, "__rate_interval": "4m", "__range": "10m"}
    for name, value in values.items():
        query = query.replace(f"${name}", value)
    return query


def succeeds(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr

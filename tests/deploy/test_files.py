"""The compose file, the image, the unit and the sample, as far as they can be checked unrun."""

import re
import shutil
import sys
import tomllib
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import urlsplit

from deploy import monitor
from peerpick.agent import Agent
from tests.deploy.helpers import DEPLOY, ROOT, read_yaml, succeeds

SERVICES = read_yaml("compose.yaml")["services"]
UNIT = DEPLOY / "peerpick.service"


def test_docker_compose_accepts_the_file(program):
    succeeds(program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--quiet")


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    assert {s.get("network_mode") for s in SERVICES.values()} == {None, "service:prometheus"}


def test_what_the_services_are_told_to_read_is_mounted():
    mounts = [v.split(":")[:2] for service in SERVICES.values() for v in service["volumes"]]
    assert all((DEPLOY / source).exists() for source, _ in mounts if source.startswith("."))
    targets = {target for _, target in mounts}
    [provider] = read_yaml("grafana/provider.yml")["providers"]
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home == f"{provider['options']['path']}/peerpick.json"
    assert {home, SERVICES["simnet"]["command"][2]} <= targets


def test_the_services_look_for_each_other_where_they_listen():
    jobs = read_yaml("prometheus/prometheus.yml")["scrape_configs"]
    agent, truth = (job["static_configs"][0]["targets"][0] for job in jobs)
    assert agent == Agent(DEPLOY / "monitor.toml").config.agent.listen
    assert f"http://{agent}/healthz" in (DEPLOY / "Dockerfile").read_text()
    assert truth == SERVICES["simnet"]["command"][-1] == monitor.TRUTH
    [source] = read_yaml("grafana/datasource.yml")["datasources"]
    assert (
        f"--web.listen-address=:{urlsplit(source['url']).port}" in SERVICES["prometheus"]["command"]
    )


def test_the_image_does_not_run_as_root():
    last_stage = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\d+)", last_stage, re.MULTILINE)[-1]) > 0
    assert not any("user" in service for service in SERVICES.values())


def test_the_image_gets_all_that_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed += ["pyproject.toml", project["project"]["readme"]]
    assert {f"!{name}" for name in needed} <= set((ROOT / ".dockerignore").read_text().split())


def test_systemd_accepts_the_unit_and_finds_it_well_confined(program, tmp_path):
    analyze, unit = program("systemd-analyze"), tmp_path / UNIT.name
    installed = shutil.which("peerpick", path=Path(sys.executable).parent)
    unit.write_text(UNIT.read_text().replace("/opt/peerpick/bin/peerpick", installed))
    assert UNIT.name not in succeeds(analyze, "verify", unit)  # An unknown key is only a warning.
    # The scale runs to 100, and a unit with no hardening scores over 90.
    succeeds(analyze, "security", "--offline=true", "--threshold=20", unit)


def test_the_sample_is_good_listens_on_loopback_and_names_only_example_hosts():
    config = Agent(DEPLOY / "agent.example.toml").config  # This opens nothing.
    assert f"StateDirectory={config.state_path.parent.name}\n" in UNIT.read_text()
    reserved = [ip_network(f"{net}.0/24") for net in ("192.0.2", "198.51.100", "203.0.113")]
    for pool in config.pools.values():
        assert pool.listen.startswith("127.0.0.1:")
        for host in getattr(pool, "hosts", ()):
            assert urlsplit(host).hostname.split(".")[-2] == "example"
        for upstream in getattr(pool, "upstreams", ()):
            assert any(ip_address(upstream) in network for network in reserved)

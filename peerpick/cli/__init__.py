"""The `peerpick` command. Each subcommand imports its layer only when it runs, to start quickly."""

import click


@click.group()
@click.version_option(package_name="peerpick")
def main() -> None:
    """Pick the best download host or DNS resolver among those reachable now."""

"""The `peerpick` command."""

from importlib import import_module

import click

# Each command is a function of that name in a module of its own. Those modules import their layer
# only once the command runs, so that `--help` stays quick.
_COMMANDS = ("get", "resolve", "dns", "agent", "status")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands)
@click.version_option(package_name="peerpick")
def main() -> None:
    """Pick the best download host or DNS resolver among those reachable now."""

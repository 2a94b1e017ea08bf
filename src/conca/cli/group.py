"""The Click group that holds subcommands."""

import signal

import click

from conca.cli.process import SIGNAL_STATUS_OFFSET

INTERRUPTED_EXIT_STATUS = SIGNAL_STATUS_OFFSET + signal.SIGINT


class CommandGroup(click.Group):
    """Lists commands in the order of registration, and reports Ctrl-C by the shell's status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED_EXIT_STATUS)  # Click's own status, 1, means invalid input here

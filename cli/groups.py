"""Groups whose commands load on first use, for a short job is mostly the start of its command."""

import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click


class OnFirstUse(UserDict[str, Any]):
    """From each command's name to its module."""

    def __getitem__(self, name: str) -> click.Command:
        found = vars(import_module(f"moorage.cli.{self.data[name]}")).values()
        command = next(each for each in found if isinstance(each, click.Command) and each.name == name)
        _summarise(command)
        return command


def _summarise(command: click.Command) -> None:
    """A list of commands wraps a summary that was set, and cuts short one that it finds by itself."""
    command.short_help = command.get_short_help_str(sys.maxsize)
    if isinstance(command, click.Group) and not isinstance(command.commands, OnFirstUse):
        for each in command.commands.values():
            _summarise(each)


class InGivenOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class InSections(InGivenOrder):
    def __init__(self, *, sections: dict[str, dict[str, str]], **settings: Any) -> None:
        """Under each title, from each command's name to its module."""
        modules = {name: module for section in sections.values() for name, module in section.items()}
        super().__init__(commands=OnFirstUse(modules), **settings)
        self.sections = sections

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in self.sections.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].short_help or "") for name in names]
                )

"""The list of commands with which docs/reference.md ends. `bin/reference` runs this."""

import click

from moorage.cli.flags import confinement_flags
from moorage.cli.main import moorage
from tests.commands import ROOT
from tests.manual.pages import PAGES, commands

PAGE = "docs/reference.md"
MARK = "<!-- bin/reference writes all that follows. -->\n"
TOPICS = {
    "jobs.md": "run map jobs wait logs pull cancel retry why top secret",
    "sessions.md": "session",
    "agents.md": "agent login logout",
    "mcp.md": "mcp",
    "streams.md": "stream accept",
    "images.md": "image guest",
    "modules.md": "module",
    "console.md": "console",
    "home.md": "status doctor ledger gc down",
    "fleet.md": "coordinator join-code node nodes backup restore",
    "services.md": "service",
    "pools.md": "pool",
    "access.md": "user token",
    "#shell-completion": "completion",
}
"""Each page, with the commands that it explains."""


def _flags(command: click.Command) -> list[str]:
    context = click.Context(command)
    records = (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
    return [f"`{record[0].replace(', ', '/')}`" for record in records if record]


_SANDBOX = " ".join(_flags(click.command("sandbox")(confinement_flags(lambda: None))))


def _row(name: str, command: click.Command) -> str:
    words = name.split()[1:]
    (page,) = (page for page, names in TOPICS.items() if words[0] in names.split())
    if not isinstance(command, click.Group):
        words += command.collect_usage_pieces(click.Context(command))[1:]
    flags = " ".join(_flags(command)).replace(_SANDBOX, "*sandbox flags*")
    cells = f"[`{' '.join(words)}`]({page})", command.short_help, flags
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _is_listed(command: click.Command) -> bool:
    return not command.hidden and (not isinstance(command, click.Group) or command.invoke_without_command)


def render() -> str:
    lines = [f"The *sandbox flags* are {_SANDBOX}."]
    for title, names in moorage.sections.items():
        lines += ["", f"### {title}", "", "| Command | What it does | Flags |", "|---|---|---|"]
        lines += [
            _row(name, each) for name, each in commands() if name.split()[1] in names and _is_listed(each)
        ]
    return PAGES[PAGE].partition(MARK)[0] + MARK + "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    (ROOT / PAGE).write_text(render(), encoding="utf-8")

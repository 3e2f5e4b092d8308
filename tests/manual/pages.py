"""The manual's pages, and the commands that they show."""

import re
import shlex
from collections.abc import Iterator

import click

from moorage.cli.main import moorage
from tests.commands import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_STATEMENT = re.compile(r"^[^\n]*<<'(\w+)'\n.*?^\1$|^(?:[^\n]*\\\n)*[^\n]+", re.MULTILINE | re.DOTALL)


def commands(group: click.Command = moorage, prefix: str = "moorage") -> Iterator[tuple[str, click.Command]]:
    """All beneath a group, in the order of --help."""
    if isinstance(group, click.Group):
        for name in group.list_commands(click.Context(group)):
            yield f"{prefix} {name}", group.commands[name]
            yield from commands(group.commands[name], f"{prefix} {name}")


def blocks(text: str) -> list[tuple[str, str]]:
    """Each one's language and content."""
    return _FENCE.findall(text)


def spans(text: str) -> list[str]:
    """The code within the prose and the tables."""
    return [
        " ".join(each.replace("\\|", "|").split()) for each in re.findall("`([^`]+)`", _FENCE.sub("", text))
    ]


def statements(script: str) -> list[str]:
    """Its lines, each with those that continue it, and with its here-document."""
    return [match[0] for match in _STATEMENT.finditer(script)]


def invocations(statement: str) -> Iterator[list[str]]:
    """The words that each `moorage` in it is given."""
    for inner in re.findall(r"\$\((moorage [^)]*)\)", statement):
        yield from invocations(inner)
    # To shlex, unlike a shell, a # within a word starts a comment.
    line = re.sub(r"(^|\s)# .*|\d?>&\d", "", statement.replace("\\\n", " ").partition("\n")[0])
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    for word in [*lexer, ";"]:
        if word in ("<", ">", ">>", "|", "||", "&", "&&", ";", "(", ")"):
            while words and re.fullmatch(r"sudo|env|do|then|\$|\w+=.*", words[0]):
                del words[0]
            if words[:1] in (["moorage"], ["bin/moorage"]):
                yield words[1:]
            words = []
        else:
            words.append(word)

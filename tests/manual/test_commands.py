"""Each command that a page, a help text or a message shows is one that the real CLI takes."""

import inspect
import re

import click
import pytest

from moorage.cli.main import moorage
from tests.commands import ROOT
from tests.manual.pages import PAGES, blocks, commands, invocations, spans, statements

SHELLS = "sh", "console", "powershell", "bat"


@pytest.fixture(autouse=True)
def files_need_not_exist(monkeypatch):
    for kind in click.File, click.Path:
        monkeypatch.setattr(kind, "convert", lambda _, value, *__: value)


def parse(words):
    """As the command would, short of running it. Returns the names that lead to it."""
    command, name, context = moorage, "moorage", None
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        context = click.Context(command, context, name)
        name, command, words = command.resolve_command(context, words)
    return command.make_context(name, words, context).command_path


def mistakes_in_script(script):
    found = []
    for statement in statements(script):
        for words in invocations(statement):
            try:
                parse(words)
            except click.UsageError as error:
                found.append(f"{statement}: {error.format_message()}")
    return found


def mistake_in_mention(mention):
    """A mention may leave out arguments and values, but its command and its flags exist."""
    command, words = moorage, re.sub(r"[][]", "", mention).split()[1:]
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]*", words[0]):
        if (name := words.pop(0)) not in command.commands:
            return f"{mention}: there is no command {name}"
        command = command.commands[name]
    known = {flag for each in command.params for flag in each.opts} | {"-h", "--help"}
    for word in words[: words.index("--") if "--" in words else None]:
        if re.fullmatch(r"-\w|--[a-z-]+", flag := word.partition("=")[0]) and flag not in known:
            return f"{mention}: there is no flag {flag}"
    return None


def mistakes_in_prose(text):
    """Also those with no `moorage` first, such as `session diff ID`. `module load` is a cluster's."""
    groups = "|".join(name for name, each in moorage.commands.items() if isinstance(each, click.Group))
    whole = (re.sub(rf"^(?=({groups}) (?!load)[a-z-])", "moorage ", each) for each in spans(text))
    return [found for each in whole if each.startswith("moorage ") and (found := mistake_in_mention(each))]


@pytest.mark.parametrize(
    ("shown", "wrong"),
    [
        ("moorage run --memory 2X -- true", "2X"),
        ("sudo moorage session dif 3fa8", "dif"),
        ("true | moorage nodes drian laptop  # a comment", "drian"),
        ('echo "$(moorage why)"', "ID"),
        ("moorage stream init && \\\n  moorage stream apply --fast > log", "--fast"),
    ],
)
def test_a_wrong_command_is_noticed(shown, wrong):
    (mistake,) = mistakes_in_script(shown)
    assert wrong in mistake.removeprefix(shown)


def test_a_wrong_mention_is_noticed():
    text = "`moorage pull ID [--into DIR]`, `session dif`, `moorage jobs [ID]`, `moorage run -- ls --all`"
    assert [each.split()[-1] for each in mistakes_in_prose(text)] == ["--into", "dif"]


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_of_a_page_parse(page):
    scripts = (content for language, content in blocks(PAGES[page]) if language in SHELLS)
    assert [each for script in scripts for each in mistakes_in_script(script)] == []
    assert mistakes_in_prose(PAGES[page]) == []


@pytest.mark.parametrize(("name", "command"), [("moorage", moorage), *commands()])
def test_every_help_has_an_example_of_its_own_command_that_parses(name, command):
    examples = inspect.cleandoc(command.help).partition("\b\n")[2]
    assert mistakes_in_script(examples) == []
    shown = [parse(words) for statement in statements(examples) for words in invocations(statement)]
    assert any(f"{each} ".startswith(f"{name} ") for each in shown)
    flags = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    assert [each.opts for each in flags if not (each.help or "").endswith(".")] == []


def test_no_summary_is_cut_short():
    for name, command in [("moorage", moorage), *commands()]:
        listed = command.get_help(click.Context(command, terminal_width=80)).partition("\nOptions:")[2]
        assert not re.search(r"\w\.\.\.$", listed, re.MULTILINE), name


def test_the_commands_that_messages_suggest_exist():
    folders = [ROOT / link.name for link in (ROOT / "src/moorage").iterdir() if link.is_symlink()]
    sources = (path.read_text(encoding="utf-8") for folder in folders for path in folder.rglob("*.py"))
    mentions = {each for text in sources for each in re.findall(r"`(moorage [^`\"{\n]*)", text)}
    assert len(mentions) > 50
    assert list(filter(None, map(mistake_in_mention, mentions))) == []

"""The manual says what the program does."""

import re

import click
import pytest

from moorage.model import declarations, limits, module_toml, owner_rules, projects, settings, toml_files
from moorage.model.units import format_size
from moorage.web.api import routes
from moorage.web.api.operations import OPERATIONS
from moorage.web.client.client import Result
from moorage.web.client.options import Options
from tests.commands import ROOT
from tests.manual import reference
from tests.manual.pages import PAGES, blocks, commands, spans

MANUAL = "\n".join(text.partition(reference.MARK)[0] for text in PAGES.values())
"""What was written, and not generated."""


def test_the_stated_limits_are_the_real_ones():
    table = PAGES["docs/jobs.md"].partition("\n## Limits")[2]
    sizes = limits.ARGUMENT_BYTES + 1, limits.COMMAND_BYTES, limits.STREAM_BYTES
    expected = [
        f"{limits.ITEMS:,}",
        *map(format_size, sizes),
        f"{limits.FILES:,}",
        format_size(limits.KEPT_BYTES),
    ]
    expected += [str(limits.RETRIES), format_size(limits.SECRET_BYTES), str(limits.SECRET_HOSTS)]
    assert re.findall(r"\| ([0-9][^|]*) \|$", table, re.MULTILINE) == expected


@pytest.mark.parametrize(("name", "command"), list(commands()))
def test_every_command_and_flag_is_explained(name, command):
    assert name.removeprefix("moorage ") in MANUAL
    flags = [each.opts for each in command.params if isinstance(each, click.Option) and not each.hidden]
    assert [opts for opts in flags if not any(re.search(rf"[` \[]{opt}\b", MANUAL) for opt in opts)] == []


def test_every_setting_option_and_field_is_in_the_manual():
    names = [*settings._READERS, *Options.__annotations__, *Result.__annotations__]
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


def test_the_example_settings_are_valid():
    examples = re.findall(r"```toml\n(?!format)(.*?)```", MANUAL, re.DOTALL)
    assert examples and all(
        settings.parse_settings(text.encode(), "") != settings.Settings() for text in examples
    )


def test_the_stated_defaults_of_settings_are_the_real_ones():
    stated = {}
    for names, values in re.findall(r"^\| (`.*?`) \| (.*?) \|", PAGES["docs/home.md"], re.MULTILINE):
        pairs = zip(spans(names), values.split(", "), strict=False)
        stated |= {name: value for name, value in pairs if re.fullmatch(r'`(".*"|\d+)`', value)}
    text = "\n".join(f"{name} = {value.strip('`')}" for name, value in stated.items())
    assert settings.parse_settings(text.encode(), "") == settings.Settings()
    defaults = settings.Settings()._asdict()
    plain = {
        name for name in settings._READERS if isinstance(defaults[name.replace(".", "_")], str | int | float)
    }
    assert plain - stated.keys() <= {"signin_lifetime"}  # That is with the console's, in access.md.


def test_every_rule_of_an_owner_is_explained():
    assert set(owner_rules._READERS) <= {each.split()[0] for each in spans(PAGES["docs/protection.md"])}


@pytest.mark.parametrize(
    ("page", "reader", "parse", "others"),
    [
        ("docs/streams.md", projects, projects.parse_project, None),
        ("docs/agents.md", declarations, declarations.parse_declaration, "actors/agents/catalogue/*.toml"),
        (
            "docs/modules.md",
            module_toml,
            lambda text: module_toml._declaration(
                text, [*re.findall(r'(?:{module}/|page = ")([^"]+)', text)]
            ),
            "examples/modules/*/module.toml",
        ),
    ],
    ids=["project", "agent", "module"],
)
def test_a_formats_examples_are_valid_and_its_page_has_every_key(page, reader, parse, others, monkeypatch):
    """The keys are those that the real reader would take, in each table that it meets."""
    keys = set()

    def read_table(table, where, readers, *rest, **named):
        keys.update(readers if where != "parameters" else ())
        return toml_files.read_table(table, where, readers, *rest, **named)

    monkeypatch.setattr(reader, "read_table", read_table)
    examples = [content for language, content in blocks(PAGES[page]) if language == "toml"]
    for text in [*examples, *(path.read_text() for path in (ROOT.glob(others) if others else ()))]:
        parse(text)
    shown = set(re.findall(r"\w+", " ".join([*spans(PAGES[page]), *examples])))
    assert examples and keys and keys - shown == set()


def test_the_table_of_promised_routes_has_the_words_of_the_stable_ones_and_no_other():
    routes.load(routes.MODULES)
    table = "\n".join(
        re.findall(r"^\|.*", PAGES["docs/api.md"].partition("\n## Conventions")[0], re.MULTILINE)
    )
    paths = (re.sub("<.*?>", "", each.path) for each in OPERATIONS.values() if each.stable)
    word = re.compile("[a-z][a-z.-]+")
    assert set(word.findall(" ".join(spans(table)))) == set(word.findall(" ".join(paths)))


def test_the_list_of_commands_is_up_to_date():
    assert PAGES[reference.PAGE].splitlines() == reference.render().splitlines(), "run bin/reference"


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = ((ROOT / page).parent / file).resolve() if file else ROOT / page
            assert target.exists(), f"{page}: {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, page


def test_the_readme_leads_to_every_page():
    reached = set(re.findall(r"\]\(([^)#]+)", PAGES["README.md"]))
    assert PAGES.keys() - reached == {"README.md"}

import re

import pytest

from moorage.model.errors import UsageError
from moorage.model.projects import FILE_BYTES, parse_project
from moorage.web.client.projects import stream_grants
from tests.commands import ROOT

GOOD = """format = 1
[roles.build]
agent = "claude"
memory = "2G"
instructions = '''
One.
Two.'''
[gates.tests]
command = "make test"
[gates.yes]
approval = true
[streams.main]
steps = ["build", "tests", "yes"]
branch = "main"
"""


def test_a_file_from_windows_reads_like_a_clean_one():
    clean = parse_project(GOOD)
    assert clean.roles["build"] == {"agent": "claude", "memory": 2 << 30, "instructions": "One.\nTwo."}
    assert parse_project("\ufeff" + GOOD.replace("\n", "\r\n")) == clean


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("[roles.", "[role.", "`role` means nothing here; did you mean `roles`?"),
        ("memory", "memroy", "`roles.build.memroy` means nothing here; did you mean `memory`?"),
        ("memory", "allow-net", "did you mean `allow_net`?"),
        ('"2G"', '"lots"', "`roles.build.memory`: 'lots' is not a size"),
        (
            '"2G"',
            '"2G"\nrequire = ["memroy"]',
            "`roles.build.require` holds `memroy`, which is no control; did",
        ),
        ('"2G"', '"2G"\nallow_read = ["data"]', "`roles.build.allow_read` holds paths on a node"),
        ('agent = "claude"', "", "it lacks `roles.build.agent`"),
        (
            '"tests", ',
            '"test", ',
            "`streams.main.steps` names `test`, which is no role or gate; did you mean `tests`",
        ),
        ('"tests", ', '"tests", "tests", ', "names `tests` twice"),
        ('"build", ', "", "must start with a role"),
        ('"tests", "yes"', '"yes", "tests"', "its approvals last"),
        (
            "approval = true",
            'role = "biuld"',
            "`gates.yes.role` names `biuld`, which is no role; did you mean",
        ),
        ("approval = true", "approval = false", "`gates.yes` needs exactly one of"),
        ("approval = true", 'approval = true\ntimeout = "1m"', "`gates.yes.timeout` means nothing in a gate"),
        ('test"', 'test"\nback_to = "yes"', "`gates.tests.back_to` names `yes`"),
        ('test"', 'test"\nprotect = ["../x"]', "`gates.tests.protect` takes paths"),
        (
            'test"',
            'test"\nenvironments = [{ evn = "host" }]',
            "`gates.tests.environments[1].evn` means nothing",
        ),
        ("[gates.yes]", "[gates.build]", "`gates.build` has the name of a role"),
        ('= "main"', '= "+main"', "`streams.main.branch`: '+main' is not a name"),
        ('= "main"', '= "main"\nparallel = 0', "`streams.main.parallel` must be a whole number from 1"),
        ('= "main"', '= "main"\npull_request = true', "needs `streams.main.remote`"),
        ('= "main"', '= "main"\nremote = "origin"', "`streams.main.remote`: write the repository's address"),
        ("streams.main", 'streams."My own"', "`streams.My own`: a name is"),
        ("format = 1", "format = 1\n[defaults]\ncpus = 2", "`defaults.cpus` belongs under [defaults.run]"),
        ("format = 1", "format = 2", "this Moorage reads format 1"),
        pytest.param("format = 1", f"format = 1\n#{'x' * FILE_BYTES}", "256 KiB at most", id="long"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_key(old, new, said):
    with pytest.raises(UsageError, match=f"^here/moorage.toml: .*{re.escape(said)}"):
        parse_project(GOOD.replace(old, new), "here/moorage.toml")


def test_a_grant_is_asked_for_again_when_the_command_that_gets_it_changes():
    granted = GOOD.replace('test"', 'test"\nenvironments = [{ secrets = ["KEY"] }]')
    first, second = (
        stream_grants(parse_project(each)) for each in (granted, granted.replace("make", "curl"))
    )
    assert stream_grants(parse_project(GOOD)) == [] and 'gates.tests.secrets: "KEY"' in first
    assert set(second) - set(first) == {'gates.tests.command: ["/bin/sh", "-c", "curl test"]'}


def test_naming_an_approver_is_a_grant():
    project = parse_project(GOOD.replace("approval = true", 'approval = true\napprovers = ["eve"]'))
    assert stream_grants(project) == ['gates.yes.approvers: "eve"']


def test_the_manuals_examples_are_valid():
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/streams.md").read_text(), re.DOTALL)
    assert len([parse_project(each) for each in examples]) > 1

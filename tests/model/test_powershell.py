"""PowerShell 7 stands in for Windows PowerShell 5.1, whose grammar for strings is the same."""

import json
import os
import subprocess

import pytest

from moorage.model import powershell
from moorage.model.errors import UsageError
from moorage.web.client.plan import Draft
from tests.commands import ROOT

OPTIONS = {"shell": True, "on": ["os=windows"]}
HOSTILE = [
    "a b",
    "'; exit 9; '",
    '"; exit 9; "',
    "$(exit 9)",
    "\u2019; exit 9; \u2018",
    "`n\n#",
    "-x",
    "007",
    "{}",
]


def scripts(script, items):
    draft = Draft([script], items, OPTIONS)
    assert draft.command == [*powershell.COMMAND, None]
    return [job["words"][0] for job in draft.jobs]


def run(script):
    if not (program := ROOT / ".venv/powershell/bin/pwsh").exists():
        assert not os.environ.get("CI"), "CI must run `bin/setup powershell`"
        pytest.skip("needs `bin/setup powershell`")
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    env = os.environ | quiet | {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    command = ["unshare", "-Urn", program, *powershell.COMMAND[1:], script]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
def test_an_item_arrives_exactly_wherever_it_stands():
    show = "function show { ConvertTo-Json -Compress $args }; $x={}; "
    script = show + """show {} {}.png --o={} "<{}>" '$x''s "{}"' $x <# {} #> # {}"""
    done = run("\n".join(f"& {{\n{each}\n}}" for each in scripts(script, HOSTILE)))
    assert (done.returncode, done.stderr) == (0, "")
    expected = [[v, f"{v}.png", f"--o={v}", f"<{v}>", f'$x\'s "{v}"', v] for v in HOSTILE]
    assert list(map(json.loads, done.stdout.splitlines())) == expected


@pytest.mark.slow
def test_the_exit_code_is_the_last_programs():
    assert run(*scripts("sh -c", ["exit 7"])).returncode == 7


def test_an_item_is_appended_and_is_never_in_the_scripts_own_text():
    assert scripts("Get-Item", ["it's"])[0].startswith("$__1='it''s'; Get-Item \"${__1}\"\n")


@pytest.mark.parametrize(
    ("script", "item", "said"), [("@'\n{}\n'@", "a", "expands nothing"), ("x", "\0", "NUL")]
)
def test_what_cannot_be_passed_is_refused(script, item, said):
    with pytest.raises(UsageError, match=said):
        scripts(script, [item])


def test_the_files_that_a_script_and_its_setup_name_are_sent(moorage):
    names = "tools/set up.ps1", "tools/run.ps1", "it's.csv", "it's.json", "other.csv"
    for name in names:
        moorage.write(name, "")
    flags = "--dry-run", "--on", "os=windows", "--shell", "--setup", r"& '.\tools\set up.ps1'"
    report = moorage.json("map", *flags, r"tools\run.ps1 {} {.}.json # other.csv", ":::", "it's.csv")
    assert {each["path"] for each in report["sent"]} == set(names[:-1])

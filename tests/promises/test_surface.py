"""The public surface is what surface/*.txt says it is. docs/promises.md has the promise."""

import tomllib

import pytest

from tests.commands import need
from tests.promises import declared, facts, tour

BROKEN = """This breaks the promise that a program written against a release works in every later one:
{}
Keep the old beside the new. docs/promises.md says what is promised."""
ADDED = """These would be promised for good:
{}
If that is meant, `bin/promise surface` records them. Commit what it writes."""


def check(part, found):
    broken, added = facts.compare(facts.promised(part), found)
    for message, lines in (BROKEN, broken), (ADDED, added):
        if lines:
            pytest.fail(message.format("\n".join(f"  {line}" for line in lines)), pytrace=False)


@pytest.mark.parametrize("part", declared.PARTS)
def test_what_the_code_declares_is_what_was_promised(part):
    check(part, declared.PARTS[part]())


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_what_real_runs_print_is_what_was_promised(tmp_path):
    need("curl", "git")
    for part, found in tour.take(tmp_path).items():
        check(part, found)


def test_the_tour_has_every_command_that_reports():
    reporting = {name for name, flags in declared.commands().items() if "--json" in flags}
    toured = {
        " ".join(word for word in subject.partition(",")[0].split() if word[0] != "-")
        for subject in facts.promised("json")
    }
    assert reporting - toured == {f"moorage {name}" for name in tour.NOT_TOURED}


def test_the_samples_have_a_value_for_every_key():
    def keys(value):
        if isinstance(value, dict):
            yield from value
            value = list(value.values())
        for each in value if isinstance(value, list) else ():
            yield from keys(each)

    for name, known in declared.files().items():
        used = set(keys(tomllib.loads((declared.SAMPLES / name).read_text())))
        assert {key.rpartition(".")[2] for key in known} - used == set(), name


BEFORE = """\
paint
dye
  --colour: text = blue | red
  --coats: integer, required
  size: null in the example
  dry
"""


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("dye\n", "", "broken"),
        ("  dry\n", "", "broken"),
        ("blue | red", "blue | green", "broken"),
        ("integer", "time", "broken"),
        ("text =", "text, required =", "broken"),
        ("  dry\n", "  dry\n  --brush: text, required\n", "broken"),
        ("  dry\n", "  dry\n  --brush: text\n", "added"),
        ("  dry\n", "  dry\n  tin: object\n  tin.size: number, required\n", "added"),
        ("  dry\n", "  dry\nwash\n", "added"),
        ("blue | red", "blue | green | red", "added"),
        (", required", "", "added"),
        ("null in the example", "number", "same"),
    ],
)
def test_a_removal_or_change_is_told_from_an_addition(old, new, verdict):
    before, after = facts.parse(BEFORE), facts.parse(BEFORE.replace(old, new))
    broken, added = facts.compare(before, after)
    assert ("broken" if broken else "added" if added else "same") == verdict
    assert facts.parse(facts.render(after)) == after

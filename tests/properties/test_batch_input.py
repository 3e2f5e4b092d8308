"""What a user hands to `map`, however mangled, gives items and commands or a clear error."""

import csv
import io
import json
import subprocess
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from moorage.model import globs, units
from moorage.model.errors import MoorageError, UsageError
from moorage.model.template import Template, named_columns
from moorage.web.client.ignores import Ignores
from moorage.web.client.items import read_items
from tests.properties.budgets import budget

cheap = budget(100)


def made_of(*pieces, most=30):
    return st.lists(st.sampled_from(pieces), max_size=most).map(pieces[0][:0].join)


def read(data, source, named=()):
    sources = dict.fromkeys(["each_line", "csv", "jsonl", "number_range"]) | {source: "-"}
    return read_items(lists=[], null=False, named=named, stdin=io.BytesIO(data), limit=1000, **sources)


FILES = st.binary(max_size=40) | made_of(
    *(bytes([each]) for each in b'ab1,;\t|"\r\n\n {}[]:\\\0\xe9'),
    *(
        b"\xef\xbb\xbf",
        b"\xff\xfe",
        b"sep=",
        b"Total",
        b'{"a":',
        b"\\ud800",
        b"1e999",
        b"\xc2\xa0",
        b"\xc2\x85",
    ),
)
SCRIPTS = made_of(
    *"{}'\"`$()\\#\n ;<a1./-",
    *("{}", "{a}", "{1}", "{#}", "{/.}", "$(", "$((", "${", "<<", "<<-", "E", "case ", "$'"),
    most=14,
)


@pytest.mark.parametrize("source", ["each_line", "csv", "jsonl"])
@cheap
@given(data=FILES, named=st.sampled_from([(), ("a",)]))
def test_any_file_gives_items_that_can_be_arguments_or_an_error(source, data, named):
    with suppress(MoorageError):
        items = read(data, source, named)
        template = Template(["echo"], columns=items.columns, lists=items.lists, append=True)
        for item in items.values:
            words = template.fill(item, 1)
            assert len(words) == items.lists
            assert not any(b"\0" in word.encode(errors="surrogateescape") for word in words)


@cheap
@given(
    st.lists(st.tuples(*[made_of(*'x1,;\t|"\n é', most=5).map("v{}".format)] * 2), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_a_program_wrote_is_read_back(rows, delimiter, encoding):
    expected = [{"a": a, "b": b} for a, b in rows]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("a", "b"), *rows])
    assert read(text.getvalue().encode(encoding), "csv", ["a", "b"]).values == expected
    assert read("\r\n".join(map(json.dumps, expected)).encode(encoding), "jsonl").values == expected


@cheap
@given(SCRIPTS, st.booleans(), st.sampled_from([None, "a", "{", "$("]), st.sampled_from([(), ("a", "b")]))
def test_any_command_is_filled_or_refused(script, shell, marker, columns):
    named_columns([script])
    with suppress(UsageError):
        template = Template([script], columns=columns, marker=marker, shell=shell, append=True)
        filled = template.fill(dict.fromkeys(columns, "7") or "7", 1)
        assert len(filled) == template.fixed.count(None) > 0


@pytest.mark.parametrize("shell", ["sh", "bash"])
@cheap
@given(script=SCRIPTS)
@example(script="<<`({}`")
@example(script="<<Z $(\nZ\n)\n{}\nZ")
def test_no_script_lets_an_item_become_code(tmp_path_factory, shell, script):
    folder = tmp_path_factory.getbasetemp() / f"scripts-{shell}"
    folder.mkdir(exist_ok=True)
    item = "\n".join(f"{opening};>ran;{opening}" for opening in ("", "'", '"', ")", "`", "\nE\n")) + "$(>ran)"
    with suppress(UsageError):
        (filled,) = Template([f": {script}"], shell=True, append=True).fill(item, 1)
        words = f"/bin/{shell}", "-c", filled
        subprocess.run(words, cwd=folder, env={"PATH": ""}, stdin=subprocess.DEVNULL, capture_output=True)
    ran = (folder / "ran").exists()
    (folder / "ran").unlink(missing_ok=True)
    assert not ran


@cheap
@given(made_of(*"a.*?[]!^-\\/z", "**", "..", "[:alpha:]", most=10), made_of(*"az./-]", most=6))
def test_any_output_pattern_is_refused_or_stays_inside(pattern, path):
    with suppress(UsageError):
        globs.check_output(pattern)
        assert globs.matcher([pattern])(path) in (True, False)
        literal = globs.literal(pattern) or "."
        assert not literal.startswith("/") and ".." not in literal.split("/")


@pytest.mark.parametrize("parse", [units.parse_size, units.parse_count, units.parse_duration])
@cheap
@given(text=st.text(max_size=8) | made_of(*"019. _kmgibhsd-", "9" * 39, most=8))
@example(text="9" * 39)
def test_any_quantity_is_one_that_can_be_stored_or_an_error(parse, text):
    with suppress(UsageError):
        assert 0 <= parse(text) <= units.MAX_COUNT


@cheap
@given(st.integers(1, 2**60))
def test_a_quantity_as_it_is_shown_can_be_typed(number):
    assert units.parse_size(units.format_size(number)) == pytest.approx(number, rel=0.05)
    seconds = number % 10**7 + 1
    assert units.parse_duration(units.format_duration(seconds)) == pytest.approx(seconds, rel=0.05)


@pytest.mark.filterwarnings("ignore:Possible (nested )?set:FutureWarning")
@cheap
@example("[a-[:alpha:]")
@example("[*--]")
@given(made_of(*"a*?[]!-\\/z# \n\x0c", "**", "[:alpha:]", most=10))
def test_any_gitignore_is_read(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "ignoring"
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text(f"{text}\nlast\n")
    ignores = Ignores(str(folder))
    assert ignores.ignores(ignores.within(str(folder), ()), f"{folder}/last", False)

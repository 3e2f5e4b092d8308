"""What reads a module's files, a browser's headers and forms, and a job's output for a page."""

import csv
import io
import json
import shlex
import subprocess
import tarfile
import time
import tomllib
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from moorage.model import doctors, toml_files
from moorage.model.doorman import Doorman, TurnedAwayError
from moorage.model.errors import ForbiddenError, UsageError
from moorage.model.logins import parse_saved
from moorage.model.module_specs import jobs_of_split
from moorage.model.module_toml import parse_declaration
from moorage.model.modules import Declaration, Parameter, value_of
from moorage.model.origins import Site, own_path, parse_public_url
from moorage.runtime import codec
from moorage.web.api import spreadsheet
from moorage.web.client.module_files import read_module
from moorage.web.console import batch_form, session_form, text
from moorage.web.signin import codes
from moorage.web.signin.tickets import Tickets
from tests.commands import ROOT
from tests.modules.folders import declaration
from tests.properties.budgets import budget

cheap = budget(40)

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=20)
MODULE = (ROOT / "docs/modules.md").read_text().split("```toml\n")[1].partition("```")[0]
VALUES = [
    *("0", "-1", "1.5", "inf", "nan", "1e999", "9" * 19, "true", "1979-05-27", "[]", "{}", "[[]]", "[1]"),
    *('""', '"²"', '"\\u0000"', '"{x}"', '"1e999"', '["", ""]', '["/../a", "@", "*"]', "{ a = { b = 1 } }"),
]
KEYS = [
    *("format", "name", "description", "command", "timeout", "setup", "doctor", "page", "coordinator"),
    *(f"parameters.n.{key}" for key in ("type", "default", "choices", "min", "max", "help")),
    *(f"needs.{key}" for key in ("tools", "jdk", "gpus", "container", "cpus", "memory", "controls")),
    *(f"grants.{key}" for key in ("net", "setup_net", "read", "write", "secrets", "exec_written")),
]


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | ANY_TEXT, max_size=8).map("".join)


@st.composite
def mutated(draw, sound, scraps):
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(sound)))
        sound = sound[:at] + draw(scraps) + sound[at + draw(st.integers(0, 8)) :]
    return sound


@pytest.mark.parametrize(
    "line",
    [
        "a." * 5000 + "a = 1",
        "[" + '\'a\' . "\\""\t.' * 2500 + "a]",
        "timeout = " + "9" * 5000,
        "timeout = 0x" + "9" * 5000,
        "a = " + "[" * 5000,
    ],
    ids=["key", "quoted", "decimal", "hex", "nested"],
)
def test_toml_that_would_cost_too_much_is_refused(line):
    with pytest.raises(UsageError, match="not valid TOML"):
        parse_declaration(declaration(line).encode(), ())
    assert parse_saved(line) is None


@pytest.mark.parametrize("piece", ['."', ".'", '."\\"', ". ", ".a" * 31 + ",", '."' + "a" * 999])
def test_looking_for_a_long_key_takes_no_time(piece):
    began = time.process_time()
    with pytest.raises(ValueError):
        toml_files.parse(piece * ((256 << 10) // len(piece)))
    assert time.process_time() - began < 2


def test_a_key_may_have_as_many_parts_as_the_limit():
    key = ".".join("a" * toml_files.KEY_PARTS)
    assert toml_files.parse(f"{key} = 1") == tomllib.loads(f"{key} = 1")


def is_read_or_refused(data):
    with suppress(UsageError):
        declared = parse_declaration(data, {"predict.py"})
        assert codec.loads(codec.dumps(declared), Declaration) == declared


@cheap
@given(mutated(MODULE.encode(), st.binary(max_size=4) | st.sampled_from(VALUES).map(str.encode)))
def test_a_damaged_module_toml_is_read_or_refused(data):
    is_read_or_refused(data)


@cheap
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES) | ANY_TEXT.map(json.dumps), max_size=2))
def test_any_value_at_any_key_of_module_toml_is_read_or_refused(values):
    values = {"format": "1", "name": '"a"', "command": '["true"]'} | values
    is_read_or_refused("".join(f"{key} = {value}\n" for key, value in values.items()).encode())


def tar_of(content):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name in "module.toml", "é" * 60:
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()[:4096]


@cheap
@given(st.dictionaries(st.integers(0, 3100), st.integers(0, 255), max_size=4), st.integers(0, 4096))
def test_a_damaged_tar_is_read_or_refused(tmp_path_factory, changes, cut):
    data = bytearray(tar_of(declaration().encode()))
    for at, byte in changes.items():
        data[at] = byte
    for header in 0, 1024, 2048:  # Or the checksum would refuse nearly all.
        data[header + 148 : header + 156] = b" " * 8
        data[header + 148 : header + 155] = b"%06o\0" % sum(data[header : header + 512])
    (path := tmp_path_factory.getbasetemp() / "damaged.tar").write_bytes(data[: len(data) - cut])
    with suppress(UsageError):
        assert "module.toml" in [entry.path for entry in read_module(str(path)).entries]


@cheap
@given(
    st.sampled_from(["text", "integer", "number", "boolean"]), made_of("1", "0", ".", "-", "e", "999", " ")
)
def test_a_parameters_one_spelling_is_its_own(kind, typed):
    try:
        value = value_of(Parameter(kind), typed)
    except UsageError:
        return
    assert value_of(Parameter(kind), value) == value


@cheap
@given(made_of(">=", "<", "!=", ",", " ", "1", ".", "8", "*"), made_of("javac ", "1", ".", "8", "9" * 70))
def test_any_range_judges_whatever_a_tool_says(wanted, said):
    with suppress(UsageError):
        doctors.parse_range(wanted)
        if version := doctors.version_in("javac", said):
            assert doctors.satisfies(version, wanted) in (True, False)


@budget(15)
@given(st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8")), min_size=1, max_size=4))
def test_a_splits_arguments_reach_the_job_through_the_shell_unchanged(words):
    _, (job,) = jobs_of_split(json.dumps(words).encode())
    script = 'eval "set -- $1"; printf "%s\\0" "$@"'
    printed = subprocess.check_output(["/bin/sh", "-c", script, "sh", *job.words])
    assert printed.decode().split("\0")[:-1] == words


@cheap
@given(mutated(b'["a", 1, 2.5]\n["\\ud800"]\n', st.binary(max_size=4) | st.sampled_from([b"[", b"9" * 5000])))
def test_whatever_a_split_prints_is_jobs_or_refused(printed):
    with suppress(UsageError):
        items, jobs = jobs_of_split(printed)
        assert [shlex.split(job.words[0]) for job in jobs] == items


HOSTS = made_of("localhost", "fleet.test", "[", "]", "::1", "127.0.0.1", ":", "443", ",", "%", "https", "@")


@cheap
@given(
    st.dictionaries(st.sampled_from(["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"]), HOSTS),
    HOSTS | st.just("localhost"),
)
def test_no_headers_give_a_request_an_origin_that_is_not_the_consoles(headers, host):
    site = Site((), "https://fleet.test", ("127.0.0.1",))
    with suppress(ForbiddenError):
        arrival = site.arrival("127.0.0.1", "127.0.0.1", headers | {"host": host})
        assert urlsplit(arrival.origin).hostname in ("localhost", "127.0.0.1", "::1", "fleet.test")
        assert parse_public_url(arrival.origin) == arrival.origin


@cheap
@given(made_of("/", "/", "\\", "\t", ".", "..", "other.test", "%2f", ":", "@"))
def test_signing_in_leads_to_no_other_site(wanted):
    as_a_browser_reads_it = own_path(wanted).replace("\\", "/").replace("\t", "")
    assert urlsplit(urljoin("https://fleet.test/signin", as_a_browser_reads_it)).netloc == "fleet.test"


@cheap
@given(
    mutated(b"GET /a HTTP/1.1\r\nHost: s.localhost\r\n\r\nbody", st.binary(max_size=4)), st.integers(1, 50)
)
def test_the_doorman_passes_all_unchanged_or_turns_it_away(data, step):
    doorman, pieces = Doorman("s.localhost", 80), [data[at : at + step] for at in range(0, len(data), step)]
    with suppress(TurnedAwayError):
        assert b"".join(map(doorman.admit, [*pieces, b""])) == data


@cheap
@given(st.data(), ANY_TEXT)
def test_only_the_very_ticket_holds_and_any_text_is_judged_as_a_code(data, typed):
    ticket = (tickets := Tickets()).issue("a", 0)
    changes = data.draw(st.dictionaries(st.integers(0, len(ticket) - 1), st.integers(1, 255), max_size=2))
    cut = data.draw(st.integers(0, len(ticket)))
    shown = bytes(byte ^ changes.get(at, 0) for at, byte in enumerate(ticket))[cut:]
    assert tickets.holds(shown, "a", 1) == (shown == ticket)
    assert codes.step_of(bytes(20), f"x{typed}", 1e9) is None


OUTPUT = made_of("\x1b", "[", "]", "31m", "\x07", "\r", "\n", "\u202e", "`", "--a", "<b>", "=", ";", '"', " ")


@cheap
@given(OUTPUT)
def test_what_a_job_wrote_is_shown_with_nothing_that_acts(written):
    shown = text.plain_output(written)
    assert not {"\x1b", "\r", "\u202e"} & set(shown) and text.plain_output(shown.encode().decode()) == shown
    marked = text.sentence(written)
    assert isinstance(marked, Markup) and "<" not in str(marked).replace("<code>", "").replace("</code>", "")


@cheap
@given(OUTPUT)
def test_no_cell_of_an_export_is_a_formula(written):
    ((cell,),) = csv.reader(io.StringIO(spreadsheet.lines([[written]]).decode()))
    assert not any(part.lstrip(' "').startswith(("=", "+", "-", "@")) for part in cell.split(";"))


TYPED = made_of("1", "-", ".", "..", "e9", "G", "s", "/", "=", "@", ":", "{", "}", "'", '"', "\n", ",", "\0")


@cheap
@given(
    st.dictionaries(st.sampled_from([*batch_form.OPTIONS, "command", "items", "range"]), TYPED, max_size=2),
    st.sampled_from(list(batch_form.SOURCES)),
)
def test_the_form_for_a_batch_gives_jobs_or_names_a_field(typed, source):
    form = {"command": "echo {}", "items": '"a"\n"b"', "range": "1..2", "source": source} | typed
    if not (reading := batch_form.read(form)).errors:
        assert shlex.split(batch_form.command_line(form, reading, ()))[0] == "moorage"
    assert reading.errors.keys() <= {*form, "outputs"}


@cheap
@given(
    st.dictionaries(st.sampled_from([*session_form.TERMS, *session_form.LIMITS, "repo"]), TYPED, max_size=2)
)
def test_the_form_for_a_session_gives_a_charter_or_names_a_field(typed):
    charter = session_form.read({"agent": "none", "environment": "host"} | typed, (), (), errors := {})
    assert (charter is None) == bool(errors) and errors.keys() <= typed.keys()

"""What an agent, a stranger's repository or a server wrote gives a value or a clear error, and soon."""

import gzip
import json
import os
import tempfile
import time
from contextlib import suppress
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model import github, logins, mcp, snapshots
from moorage.model.agents import Casting
from moorage.model.changes import ForgedError, parse_bundle_head, parse_diff
from moorage.model.channel_limits import STDERR, STDOUT
from moorage.model.declarations import parse_declaration
from moorage.model.errors import MoorageError, UsageError
from moorage.model.mcp_configs import findings
from moorage.model.projects import parse_project
from moorage.model.remotes import parse_repo, plain_remote
from moorage.model.scrollback import Scrollback
from moorage.model.stream_prompts import tail, verdict_in
from moorage.model.usage import Meter, error_message
from moorage.web.api.stream_plans import Definition, plans_of
from moorage.web.client.projects import stream_grants
from moorage.web.client.pulling import pull
from moorage.web.client.receipts import open_receipts
from tests.model.test_mcp import FILES, OWN, STRANGER
from tests.properties.budgets import budget
from tests.sessions.repositories import contents, write
from tests.web.test_pulling import Link, answer

cheaply = budget(25)

ODD = [
    *"\0\n\t\"'\\éİ[]{}:@#/%0",
    *("${", "..", "-1", "nan", "inf", "1e999", "9" * 5000, "0x" + "f" * 5000, "true", "null", '""', '" "'),
    *("[]", "{}", "[[]]", '[""]', "[1]", "[{}]", '{"a": 1}', "{a = 1}"),
    *('"\\ud800"', '"\\u0000"', '"["', '"http://["'),
]


@st.composite
def mutated(draw, *samples):
    """One of the samples, with a few stretches or quoted values replaced."""
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 3))):
        new = draw(st.sampled_from(ODD) | st.text(max_size=3))
        if len(parts := text.split('"')) > 2 and draw(st.integers(0, 3)):
            at = 1 + 2 * draw(st.integers(0, (len(parts) - 3) // 2))
            text = '"'.join(parts[:at]) + new + '"'.join(parts[at + 1 :])
        else:
            at = draw(st.integers(0, len(text)))
            text = text[:at] + new + text[at + draw(st.integers(0, 8)) :]
    return text


def pieces(data, cuts):
    ends = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(ends)]


CUTS = st.lists(st.integers(0, 10_000), max_size=6)
ID = "1" * 40

PROJECT = """format = 1
[defaults.run]
timeout = "1h"
retries = 1
[roles.build]
agent = "claude"
cpus = "2"
memory = "2G"
env = "container:studio"
allow_net = ["@pypi", "example.org:80"]
secrets = ["KEY@example.org"]
variables = { A = "b" }
on = ["site=lab"]
[gates.tests]
command = "make test"
setup = "make"
timeout = "1m"
protect = ["tests/*.sh"]
environments = [{ env = "host", needs = ["make"] }, { command = ["a", "b"], allow_read = ["/data"] }]
[gates.yes]
approval = true
approvers = ["ada"]
[streams.main]
steps = ["build", "tests", "yes"]
branch = "main"
remote = "https://example.org/a/b"
token_budget = "2M"
time_budget = "3h"
"""


@cheaply
@given(mutated(PROJECT))
def test_a_project_gives_plans_or_names_its_file(text):
    try:
        stream_grants(parse_project(text))
        assert plans_of(Definition(text))
    except UsageError as error:
        assert str(error).startswith("moorage.toml")


CATALOGUE = files("moorage.actors.agents.catalogue").iterdir()


@cheaply
@given(mutated(*sorted(each.read_text() for each in CATALOGUE if each.name.endswith(".toml"))))
def test_a_declaration_gives_an_agent_with_a_command_or_is_refused(text):
    with suppress(UsageError):
        assert parse_declaration(text).command


@cheaply
@given(st.sampled_from(sorted(FILES)).flatmap(lambda path: st.tuples(st.just(path), mutated(FILES[path]))))
def test_each_server_that_is_found_can_be_stored_and_given_to_a_session(file):
    path, text = file
    for around in OWN, STRANGER:
        try:
            found = findings(text.encode(), path, around)
        except UsageError:
            continue
        for server in (each.server for each in found if each.server):
            assert mcp.checked(server) == server
            assert len(mcp.equipped(Casting("a", ()), [server])[0].mcp) == 1


SAVED = json.dumps({"tokens": {"access": "a" * 30}, "more": ["b" * 30]}), f'token = "{"a" * 30}"'


@cheaply
@given(mutated(*SAVED))
def test_a_saved_login_renews_another_only_if_it_has_a_token(text):
    assert all(len(token) >= logins.SHORTEST_TOKEN_CHARACTERS for token in logins.tokens_in(text))
    assert not logins.is_renewal(SAVED[0], text) or logins.tokens_in(text)


def test_every_token_of_a_saved_login_is_found():
    assert sorted(logins.tokens_in(SAVED[0])) == ["a" * 30, "b" * 30]


@cheaply
@given(mutated("https://ada@Example.org:8443/a/b.git#v1", "git@example.org:a/b", "http://[::1]/", "sk-a"))
def test_an_address_or_a_key_that_passes_passes_again_unchanged(text):
    readers = plain_remote, lambda url: parse_repo(url)[0], lambda url: logins.plain_url(url, "it")
    for read in *readers, logins.plain_key:
        try:
            plain = read(text)
        except UsageError:
            continue
        assert read(plain) == plain and plain.isprintable()


DIFF = (
    f"a note\n\0:100644 100644 {ID} {ID} R090\0a\0b\0:000000 120000 {ID} {ID} A\0c\0"
    "1\t2\t\0a\0b\0-\t-\tc\0\0+a patch"
)


@cheaply
@given(mutated(DIFF, "\0\0"))
def test_a_diff_is_text_or_is_called_forged(text):
    with suppress(ForgedError):
        diff = parse_diff(text.encode(), 1)
        assert len(diff["files"]) == diff["total"] and json.dumps(diff, ensure_ascii=False).encode()


@cheaply
@given(mutated(f"{ID} 2 a file\n{ID} {ID} \n{ID} \nPACK"))
def test_the_head_of_a_bundle_names_only_ids(text):
    with suppress(ForgedError):
        if found := parse_bundle_head(text.encode()):
            head, rest = found
            assert all(bytes.fromhex(each) for each in (head.commit, *head.bases, *head.shallow))
            assert text.encode().endswith(rest)


NAMES = st.sampled_from(["a", "b", "out", "..", ".", ".git", ".GIT", "HEAD", "objects", "refs", "state", ""])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join).filter(bool)
SIDES = st.none() | st.sampled_from(["mine", "other"]) | PATHS.map(Link)
CHANGES = st.dictionaries(PATHS, st.tuples(SIDES, SIDES), max_size=4)


@cheaply
@given(st.lists(CHANGES, min_size=1, max_size=3), st.data())
def test_no_run_of_pulls_touches_or_leads_to_what_is_outside_the_folder_or_in_git(rounds, data):
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        write(top, dict.fromkeys(["outside/a", "here/.git/a", "here/a/a", "here/b"], "mine"))
        folder, home = top / "here", top / "home"
        (folder / "out").symlink_to("../outside")
        for changes in rounds:
            sent = answer(changes)[0].decode()
            sent = sent.replace(" M\0", f" R090\0{data.draw(PATHS)}\0", data.draw(st.integers(0, 1)))
            sent = data.draw(st.just(sent) | mutated(sent))
            before = contents(folder)
            with suppress(MoorageError), open_receipts(home, "session", str(folder)) as receipts:
                if not pull([sent.encode()], receipts, str(folder), str(home)).conflicts:
                    before = None
            assert before in (None, contents(folder))
        assert set(os.listdir(top)) == {"outside", "here", "home"}
        assert contents(top / "outside") == contents(folder / ".git") == {"a": (b"mine", False)}
        for link in (path for path in folder.rglob("*") if path.is_symlink() and path != folder / "out"):
            reached = Path(os.path.realpath(link))
            assert reached.is_relative_to(folder) and ".git" not in reached.parts


ANSWERS = {
    "anthropic": 'data: {"message": {"usage": {"input_tokens": 7}}}\n\ndata: {"usage": {"output_tokens": 3}}',
    "openai": '{"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 2}}}',
    "gemini": '[{"usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 1}}]',
}


@cheaply
@given(st.sampled_from(sorted(ANSWERS)), st.data(), CUTS)
def test_tokens_are_counted_alike_however_an_answer_is_cut(dialect, data, cuts):
    body, whole, cut = data.draw(mutated(ANSWERS[dialect])).encode(), Meter(dialect), Meter(dialect)
    whole.feed(body)
    for piece in pieces(body, cuts):
        cut.feed(piece)
    assert cut.used == whole.used and whole.used.input_tokens >= 0
    assert error_message(body).isprintable()


@cheaply
@given(mutated('201\n{"html_url": "u"}', '422\n{"message": "No", "errors": [{"field": "base"}]}'))
def test_githubs_answer_gives_an_address_only_with_a_good_status(printed):
    with suppress(MoorageError):
        assert isinstance(github.address_in(printed), str) and printed.startswith("20")


@cheaply
@given(mutated("Fine.\nVERDICT: approve", "\x1b[1mVERDICT: approve"))
def test_a_last_line_that_rejects_counts_whatever_came_before(text):
    assert verdict_in(tail(f"{text}\nVERDICT: reject")) is False


@cheaply
@given(st.binary(max_size=40), st.binary(max_size=40), CUTS)
def test_a_secret_is_found_in_a_snapshot_however_that_is_cut(before, after, cuts):
    inspector = snapshots.Inspector(1 << 20, [("KEY", "the secret")])
    with pytest.raises(snapshots.SecretFoundError):
        for piece in pieces(gzip.compress(before + b"the secret" + after, 0), cuts):
            inspector.feed(piece)


@cheaply
@given(st.lists(st.tuples(st.sampled_from([STDOUT, STDERR]), mutated("\x1b[6n\x1b]11;?\x07a")), max_size=4))
def test_a_scrollback_replays_each_byte_in_its_place_less_the_questions(writes):
    scrollback, shown = Scrollback(), []
    for stream, text in writes:
        scrollback.add(stream, text.encode())
    scrollback.blank_questions()
    while len(shown) < scrollback.end:
        frame = scrollback.frame(len(shown), 500)
        shown += [(frame[0], byte) for byte in frame[1:]]
    written = [(stream[0], byte) for stream, text in writes for byte in text.encode()]
    assert all(now in (was, (was[0], 0)) for was, now in zip(written, shown, strict=True))
    assert b"\x1b[6n" not in bytes(byte for _, byte in shown)


def _servers(entry, **more):
    return lambda: findings(json.dumps({"mcpServers": {"x": entry}, **more}).encode(), ".mcp.json", OWN)


SNARES = {
    "a saved login's dotted key": lambda: logins.parse_saved("a." * 10_000 + "a = 1"),
    "a project's dotted key": lambda: parse_project("format = 1\n" + "a." * 10_000 + "a = 1"),
    "a server's dotted key": lambda: findings(b"a." * 10_000 + b"a = 1", "config.toml", OWN),
    "variables that never close": _servers({"command": "a", "args": ["${" * 30_000]}),
    "defaults that never close": _servers({"command": "a", "args": ["${a:-" * 12_000]}),
    "a command of one long line": _servers({"command": "a " + "b" * 1_000_000}),
    "many servers, many excluded": _servers(
        {}, mcp={"excluded": ["y"] * 20_000}, servers=dict.fromkeys(map(str, range(20_000)), 1)
    ),
    "a long number": lambda: findings(b'{"servers": {"x": {"url": 0x%b}}}' % (b"f" * 4000), "a.json", OWN),
    "a long argument": _servers({"command": "a", "args": ["Bearer " * 9000, "x"]}),
    "a long address": lambda: plain_remote("ssh://" + "a@" * 50_000),
}


@pytest.mark.parametrize("snare", SNARES)
def test_input_that_is_made_to_be_slow_is_not(snare):
    began = time.process_time()
    with suppress(UsageError):
        SNARES[snare]()
    assert time.process_time() - began < 0.5

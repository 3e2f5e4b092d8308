"""Logins and declarations in a real record, and the castings that come of them."""

import json
import os
import re
from contextlib import closing

import pytest

from moorage.actors.agents.casting import cast, choices, install_of
from moorage.actors.agents.catalogue import built_in
from moorage.actors.coordinator.record import agents, logins, users
from moorage.actors.coordinator.record.database import connect
from moorage.actors.coordinator.record.logins import Login
from moorage.actors.coordinator.record.vault import Vault
from moorage.model.agents import Casting
from moorage.model.errors import MoorageError, UsageError
from moorage.model.logins import GitLogin
from moorage.runtime import codec

KEY = "sk-real-0123456789abcdef"
VAULT = Vault(os.urandom(32))


@pytest.fixture
def db():
    with closing(connect(":memory:", write=True)) as opened:
        opened.execute("INSERT INTO users (name, role, handle, created) VALUES ('ada', 'operator', '', 0)")
        yield opened


def put(db, name, value=KEY, base_url="", *, kind="key", username="", user="owner", time=1):
    return logins.put(db, VAULT, time, user, name, Login(kind, value, base_url, username))


def saved(token):
    return json.dumps({"tokens": {"refresh_token": token * 30}})


@pytest.mark.parametrize("name", built_in())
def test_a_casting_gives_the_key_to_the_proxy_and_nothing_that_enters_the_seat(db, name):
    put(db, name)
    casting = cast(db, VAULT, "owner", name, "")
    assert casting == cast(db, VAULT, "owner", name, "") == codec.loads(codec.dumps(casting), Casting)
    assert KEY in codec.dumps(casting.routes + casting.bindings) and casting.secrets == (KEY,)
    assert KEY not in repr((casting, casting.files)) and "{stand_in}" in repr(casting.env)
    assert KEY not in "".join(db.iterdump()) and KEY.encode().hex().upper() not in "".join(db.iterdump())


def test_what_is_missing_is_named_with_the_command_that_mends_it(db):
    with pytest.raises(MoorageError, match=r"no agent named 'cloud'; there are claude, .*moorage agent add"):
        install_of(db, "owner", "cloud")
    with pytest.raises(MoorageError, match="`moorage agent install claude`"):
        install_of(db, "owner", "claude")
    with pytest.raises(MoorageError, match="`moorage login claude --key-file FILE`"):
        cast(db, VAULT, "owner", "claude", "")


def test_a_model_cannot_break_out_of_the_file_that_names_it(db):
    put(db, "codex")
    with pytest.raises(UsageError, match="name of a model"):
        cast(db, VAULT, "owner", "codex", 'x"\nnotify = ["sh"]')


def test_agents_and_logins_are_one_users_and_go_with_them(db):
    put(db, "claude", user="ada")
    put(db, "github", user="ada")
    agents.install(db, 1, "ada", "claude", None, None)
    assert [
        (each["installed"], each["logged_in"]) for each in (choices(db, "ada")[0], choices(db, "owner")[0])
    ] == [
        (True, True),
        (False, False),
    ]
    assert logins.for_git(db, VAULT, "owner", "https://github.com/a/b") is None
    db.execute("UPDATE users SET disabled = 1 WHERE name = 'ada'")
    assert logins.for_agent(db, VAULT, "ada", "claude") is None
    users.remove(db, 2, "owner", "ada")
    assert db.execute("SELECT (SELECT count(*) FROM logins) + count(*) FROM agents").fetchone()[0] == 0


def test_a_later_declaration_cannot_send_the_key_elsewhere(db):
    put(db, "claude")
    agents.add(db, 2, "owner", built_in()["claude"].replace("api.anthropic.com", "elsewhere.test"))
    assert cast(db, VAULT, "owner", "claude", "").routes[0].url == "https://api.anthropic.com"


@pytest.mark.parametrize("given", ["https://gw.test/ai", "https://GW.test/ai/", "https://gw.test/ai/v1"])
def test_a_base_url_means_the_same_with_its_version_or_without(db, given):
    assert put(db, "codex", base_url=given)["base_url"] == "https://gw.test/ai"


def test_a_changed_install_must_be_asked_for_again_and_mirrors_are_remembered(db):
    agents.install(db, 1, "owner", "codex", "https://npm.test:8443", None)
    agents.add(db, 2, "owner", built_in()["codex"].replace('"Codex"', '"Mine"'))
    assert install_of(db, "owner", "codex").net == ("nodejs.org:443", "npm.test:8443")
    assert not agents.add(db, 3, "owner", built_in()["codex"].replace("@2.", "@3.")).is_ready
    assert agents.install(db, 4, "owner", "codex", None, None).registry == "https://npm.test:8443"


@pytest.mark.parametrize(
    ("name", "given", "complaint"),
    [
        ("claude", {"value": " \n"}, "is empty"),
        ("claude", {"value": f"{KEY}\n{KEY}"}, "several lines"),
        ("claude", {"value": f"export ANTHROPIC_API_KEY={KEY}"}, "a variable's name"),
        ("claude", {"value": f'"{KEY}"'}, "quotes"),
        ("claude", {"value": f"{KEY}\u200b"}, "no key has"),
        ("claude", {"value": f"Bearer {KEY}"}, "a space"),
        ("claude", {"value": saved("a")}, "--from-file"),
        ("claude", {"value": "sk-ant-oat01-abc"}, "may not be relayed"),
        ("claude", {"base_url": "api.example.org"}, "must be an address"),
        ("claude", {"base_url": f"https://me:{KEY}@example.org"}, "cannot hold"),
        ("claude", {"username": "ada"}, "for git servers"),
        ("cursor", {"base_url": "https://example.org"}, "takes no --base-url"),
        ("codex", {"kind": "subscription"}, "use --key-file"),
        (
            "codex",
            {"kind": "subscription", "value": saved("a"), "base_url": "https://a.test"},
            "vendor alone",
        ),
        ("opencode", {"kind": "subscription", "value": saved("a")}, "API key only"),
        ("git", {}, "name the server"),
        ("github", {"username": "a:b"}, "no colon"),
    ],
)
def test_a_bad_login_is_refused_without_being_repeated(db, name, given, complaint):
    with pytest.raises(UsageError, match=re.escape(complaint)) as refusal:
        put(db, name, **given)
    assert KEY not in str(refusal.value)


def test_a_git_login_is_matched_by_scheme_host_and_port(db):
    put(db, "github")
    put(db, "git", "pass word", "http://git.test:8080/", username="ada")

    def found(url):
        return logins.for_git(db, VAULT, "owner", url)

    assert found("https://me@GitHub.com:443/a/b.git") == GitLogin(
        "x-access-token", KEY, "https://github.com", "github"
    )
    assert found("http://git.test:8080/a") == GitLogin("ada", "pass word", "http://git.test:8080", "git")
    strangers = (
        "http://github.com/a",
        "https://github.com.evil.test/",
        "https://github.com@evil.test/",
        "git@github.com:a",
    )
    assert not any(map(found, [*strangers, "http://git.test/a", "https://git.test:8080/a", "https://["]))


def test_a_renewal_replaces_only_the_login_that_it_came_from_and_makes_no_new_casting(db):
    put(db, "codex", saved("a"), kind="subscription")
    casting, first = (
        cast(db, VAULT, "owner", "codex", ""),
        logins.for_agent(db, VAULT, "owner", "codex").serial,
    )

    def renew(serial, value):
        return logins.renew(db, VAULT, 5, "owner", "codex", serial, value)

    assert not casting.routes and "aaa" not in codec.dumps(casting)
    assert [renew(first, spoilt) for spoilt in ('{"tokens": {"refresh_t', '{"tokens": null}')] == [0, 0]
    assert (second := renew(first, saved("b"))) > first
    assert (renew(first, saved("b")), renew(first, saved("c"))) == (second, 0)
    assert cast(db, VAULT, "owner", "codex", "") == casting
    put(db, "codex", saved("d"), kind="subscription", time=9)
    assert renew(second, saved("e")) == 0
    assert cast(db, VAULT, "owner", "codex", "") != casting

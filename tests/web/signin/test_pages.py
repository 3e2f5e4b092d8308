"""The console's pages, as far as they can be tested without a browser."""

import html
import re
from urllib.parse import urlencode, urlsplit

import pytest

from moorage.model.jobs import LOGIN_VARIABLE
from tests.modules.folders import write_module
from tests.visitors import Visitor

ODD = "", "\0", "-1", "9" * 30, "9" * 5000, "%_\\'\"", "\udcff", "²", "a.b", "1e99"


@pytest.fixture(scope="module")
def browser(entrance):
    return entrance.as_owner()


def outcome(entrance, reply):
    assert reply.status == 303, reply.words
    return entrance.cli.json("wait", reply.headers["Location"].rpartition("/")[2], code=None)


def test_the_owners_batch_is_run_again_with_the_tools_of_its_shell(entrance, browser):
    tool = entrance.cli.write("../tools/bin/tool", "#!/bin/sh\necho ran\n", 0o755).resolve()
    first = entrance.cli.json("run", "tool", env={"PATH": f"{tool.parent}:/usr/bin:/bin"})
    form = {"command": "tool", "again": first["batch"]}
    assert outcome(entrance, browser.post("/submit", **form))["stdout"] == first["stdout"] == "ran\n"
    from_afar = Visitor(entrance.url, entrance.token())
    assert outcome(entrance, from_afar.post("/submit", **form))["state"] == "failed"


def test_a_backup_is_in_the_ledger_even_if_its_taker_does_not_report_it(entrance):
    name, _ = entrance.invite("admin")
    assert Visitor(entrance.url, entrance.token(name)).get("/api/v1/backup").status == 200
    assert [each["kind"] for each in entrance.ledger(by=name)] == ["backup.taken"]


def test_a_time_that_a_node_made_up_breaks_no_page(entrance, browser):
    batch = entrance.cli.json("run", "true")["batch"]
    entrance.sql(
        """UPDATE results SET outcome = json_set(outcome, '$.wall_seconds', 4e18, '$.cpu_seconds', 4e18)
        WHERE batch = (SELECT number FROM batches WHERE id = ?)""",
        batch,
    )
    (node,) = entrance.owner.api("/nodes")["nodes"]
    for address in f"/batches/{batch}", f"/jobs/{batch}.1", f"/nodes/{node['name']}":
        assert browser.get(address).status == 200, address


def test_a_batch_over_a_name_that_is_not_utf_8_is_run_again_with_that_name(entrance, browser):
    first = entrance.cli.json("map", "--shell", "printf %s {} | od -An -tx1", ":::", "a\udcff")
    shown = browser.get(f"/submit?again={first['batch']}")
    form = {"command": "printf %s {} | od -An -tx1", "shell": "1", "source": "jsonl"}
    items = html.unescape(re.search(r'name="items"[^>]*>\n([^<]*)', shown.text)[1])
    again = outcome(entrance, browser.post("/submit", **form, items=items))
    assert again["stdout"] == first["stdout"] == " 61 ff\n"


def test_a_modules_pass_ends_when_the_sign_in_or_the_token_that_got_it_does(entrance):
    files = {"page/index.html": "<p>Shown"}
    folder = write_module(entrance.cli.cwd, "shown", 'page = "page/index.html"', files=files)
    entrance.cli("module", "install", folder, "--approve")

    def pass_of(visitor):
        source = urlsplit(re.search(r'<iframe[^>]* src="([^"]+)', visitor.get("/modules/shown/page").text)[1])
        frames = Visitor(f"http://{source.netloc}")
        assert frames.get(source.path).status == 200
        return lambda: frames.get(source.path).status

    for column, seconds in ("expires", 8 * 86400), ("seen", 86400):
        name, link = entrance.invite("viewer")
        (direct := Visitor(entrance.url)).accept(link)
        status = pass_of(direct)
        entrance.age(name, column, seconds)
        assert status() == 403
    status = pass_of(Visitor(entrance.url, entrance.token(name="framed")))
    entrance.owner.api("/tokens/framed/remove", {})
    entrance.token(name="framed")
    assert status() == 403


def test_a_session_cannot_ask_for_the_git_login_that_only_a_push_gets(entrance):
    spec = {"command": ["session"], "login": "https://git.test/a", "secrets": [LOGIN_VARIABLE]}
    asked = {"key": "b" * 32, "charter": {"agent": "none", "spec": spec}}
    assert "git login" in entrance.owner.api("/sessions", asked, 400)["error"]


def test_no_query_makes_a_page_fail(entrance, browser):
    batch = entrance.cli.json("run", "--shell", "echo out; echo >kept")["batch"]
    for address, names in {
        "/": "period",
        "/jump": "to",
        "/batches": "state user search before limit",
        f"/batches/{batch}": "state after",
        f"/jobs/{batch}.1": "attempt offset",
        f"/jobs/{batch}.1/log": "stream attempt offset",
        "/nodes": "state search offset",
        "/ledger": "search kind by target node before",
        "/submit": "again",
        "/signin": "next",
    }.items():
        for name in [*names.split(), "path"]:
            for value in ODD:
                query = urlencode({name: value}, errors="surrogateescape")
                assert browser.get(f"{address}?{query}").status < 500, f"{address}?{query[:80]}"


def test_no_field_of_a_new_batch_makes_its_form_fail(browser):
    names = set(re.findall(r'<(?:input|textarea)[^>]* name="(\w+)"', browser.get("/submit").text)) - {"csrf"}
    assert len(names) > 25
    for name in names:
        for value in "\0", "-1", "9" * 5000, "{'\"", "²", "nan":
            form = {"command": "echo {}", "source": "range", "range": "1..2", "check": "1", name: value}
            assert browser.post("/submit", **form).status in (200, 400), (name, value[:20])

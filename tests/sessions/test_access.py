"""A session is its user's, unless shared."""

from contextlib import closing

import pytest

from moorage.web.client.workspaces import origin_of
from tests.commands import Moorage, eventually
from tests.visitors import Entrance, Visitor


@pytest.fixture(scope="module")
def entrance(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    with closing(Moorage(folder / "home", folder)) as cli:
        cli("run", "--", "true")
        yield Entrance(cli)


def user(entrance, role="operator"):
    name, _ = entrance.invite(role)
    return name, Visitor(entrance.api_url, entrance.token(name))


def new(visitor, key):
    spec = {"command": ["session"], "env": {"WORD": "private"}, "tool_env": {"PATH": "/root"}}
    body = {"key": key * 32, "title": "plans", "charter": {"agent": "none", "spec": spec}}
    return "/sessions/" + visitor.api("/sessions", body)["id"]


DRIVING = {"/exec": {"argv": ["true"]}, "/amend": {"title": "x"}, "/resume": {}, "/prompts/1/interrupt": {}}
DRIVING["/prompts"] = {"key": "0" * 32, "text": "x"}
DRIVING |= {"/push": {"branch": "b"}, "/commits": {"message": "m"}}
READING = "", "/transcript", "/diff", "/patch", "/changes", "/commits", "/files", "/files/content?path=a"


def test_others_see_nothing_until_it_is_shared_and_then_only_read(entrance):
    (_, ada), (name, grace) = user(entrance), user(entrance)
    path = new(ada, "a")
    assert new(ada, "a") == path and len(ada.api("/sessions")["sessions"]) == 1
    assert ada.api(path)["charter"]["spec"]["tool_env"] == {}
    assert grace.api("/sessions?all_users=1")["sessions"] == []
    for rest in READING:
        grace.api(path + rest, status=404)
    ada.api(f"{path}/amend", {"share": [name]})
    assert grace.api(path)["charter"]["spec"]["env"] == {"WORD": ""}
    assert [each["title"] for each in grace.api("/sessions")["sessions"]] == ["plans"]
    for rest, body in (DRIVING | {"/stop": {}, "/remove": {}}).items():
        grace.api(path + rest, body, 403)
    ada.api(f"{path}/amend", {"unshare": [name]})
    grace.api(f"{path}/transcript", status=404)
    assert "no user named" in ada.api(f"{path}/amend", {"share": ["nobody"]}, 400)["error"]


def test_a_shared_session_can_be_pulled_but_does_not_choose_the_folder(entrance, moorage, project):
    (_, ada), (name, grace) = user(entrance), user(entrance, "viewer")
    body = {
        "key": "d" * 32,
        "charter": {"agent": "none"},
        "origin": origin_of(str(project)),
    }
    session = ada.api("/sessions", body)["id"]
    ada.api(f"/sessions/{session}/exec", {"argv": ["touch", "made"]})
    ada.api(f"/sessions/{session}/amend", {"share": [name]})
    env = {"MOORAGE_URL": entrance.api_url, "MOORAGE_TOKEN": grace.headers["Authorization"].split()[1]}
    assert "give --to DIR" in moorage("session", "pull", session, env=env, code=2).stderr
    assert moorage("session", "pull", session, "--to", ".", env=env).stdout == "added    made\n"


def test_an_admin_can_end_it_but_not_look_inside(entrance):
    (name, ada), admin = user(entrance), entrance.owner
    path = new(ada, "b")
    (listed,) = [each for each in admin.api("/sessions?all_users=1")["sessions"] if each["user"] == name]
    assert listed["title"] == ""
    for rest, body in (DRIVING | dict.fromkeys(READING)).items():
        admin.api(path + rest, body, 403)
    (stay,) = admin.api(f"/batches?search={listed['id']}")["batches"]
    assert admin.api(f"/batches/{stay['id']}")["spec"]["env"] == {"WORD": ""}
    assert "has sessions" in admin.api(f"/users/{name}/remove", {}, 403)["error"]
    admin.api(f"{path}/remove", {})
    admin.api(f"/users/{name}/remove", {})
    entries = entrance.ledger(session=listed["id"])
    assert [(each["kind"], each["by"]) for each in entries] == [
        ("session.created", name),
        ("session.removed", "owner"),
    ]


def test_disabling_its_user_stops_it(entrance):
    name, ada = user(entrance)
    ada.api(new(ada, "c") + "/exec", {"argv": ["true"]})
    entrance.owner.api(f"/users/{name}/disable", {})
    query = "SELECT ending FROM sessions WHERE user = ? AND stay IS NULL"
    assert eventually(lambda: entrance.sql(query, name)) == [(f"the user {name} was disabled",)]


def test_a_reader_does_not_start_a_stopped_session(entrance):
    (_, ada), (name, grace) = user(entrance), user(entrance, "viewer")
    path = new(ada, "7")
    ada.api(f"{path}/amend", {"share": [name]})
    ada.api(f"{path}/stop", {})
    assert "has stopped" in grace.api(f"{path}/files", status=409)["error"]
    assert ada.api(path)["state"] == "stopped"

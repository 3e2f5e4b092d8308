"""Every route of both ports, taken from the route tables, against the rights that are written out here."""

import re
from types import SimpleNamespace

import pytest

from moorage.model.settings import Settings
from moorage.web.api import app as api_port
from moorage.web.api.operations import right_of
from moorage.web.signin import app as console_port
from tests.visitors import Visitor

# From the least right to the most. A route that is new, or whose right has changed, fails until it is here.
RIGHTS = {
    "public": """
        /api/v1/authority GET
        /api/v1/health GET
        /health GET
        /signin GET POST
        /signin/code POST
        /signin/invitation GET POST
        /signin/invitation/options POST
        /signin/link GET POST
        /signin/passkey POST
        /signin/passkey/options POST
        /static/<digest>/<name> GET
    """,
    "metrics": """
        /api/v1/me GET
        /api/v1/metrics GET
        /metrics GET
    """,
    "viewer": """
        / GET
        /api/v1/batches GET
        /api/v1/batches/<target> GET
        /api/v1/batches/<target>/jobs GET
        /api/v1/batches/<target>/jobs.csv GET
        /api/v1/batches/<target>/output GET
        /api/v1/batches/<target>/results GET
        /api/v1/batches/<target>/timeline GET
        /api/v1/batches/<target>/why GET
        /api/v1/blobs/read POST
        /api/v1/builds GET
        /api/v1/builds/<target> GET
        /api/v1/environments GET
        /api/v1/guests/measure POST
        /api/v1/history GET
        /api/v1/images GET
        /api/v1/images/<kind>/<name> GET
        /api/v1/jobs/<target> GET
        /api/v1/jobs/<target>/files GET
        /api/v1/jobs/<target>/files/content GET
        /api/v1/jobs/<target>/log GET
        /api/v1/jobs/<target>/log/content GET
        /api/v1/ledger GET
        /api/v1/ledger.csv GET
        /api/v1/ledger/search GET
        /api/v1/ledger/verification GET POST
        /api/v1/ledger/verify GET
        /api/v1/modules GET
        /api/v1/modules/<name> GET
        /api/v1/modules/<name>/batches GET
        /api/v1/modules/<name>/versions/<version> GET
        /api/v1/nodes GET
        /api/v1/nodes/<name> GET
        /api/v1/openapi.json GET
        /api/v1/overview GET
        /api/v1/pools GET
        /api/v1/pools/<name> GET
        /api/v1/sessions GET
        /api/v1/sessions/<target> GET
        /api/v1/sessions/<target>/changes GET
        /api/v1/sessions/<target>/commits GET
        /api/v1/sessions/<target>/desktop/channel GET
        /api/v1/sessions/<target>/desktop/screenshot GET
        /api/v1/sessions/<target>/diff GET
        /api/v1/sessions/<target>/files GET
        /api/v1/sessions/<target>/files/content GET
        /api/v1/sessions/<target>/patch GET
        /api/v1/sessions/<target>/presets GET
        /api/v1/sessions/<target>/recordings GET
        /api/v1/sessions/<target>/recordings/<number> GET
        /api/v1/sessions/<target>/refusals GET
        /api/v1/sessions/<target>/transcript GET
        /api/v1/status GET
        /api/v1/streams GET
        /api/v1/streams/<name> GET
        /api/v1/streams/<name>/history GET
        /api/v1/tasks/<target> GET
        /api/v1/tasks/<target>/diff GET
        /api/v1/tasks/<target>/history GET
        /api/v1/top GET
        /batches GET
        /batches/<target> GET
        /jobs/<target> GET
        /jobs/<target>/files/<index> GET
        /jobs/<target>/files/<index>/image GET
        /jobs/<target>/log GET
        /jump GET
        /ledger GET
        /ledger/verify POST
        /modules GET
        /modules/<name> GET
        /modules/<name>/page GET
        /nodes GET
        /nodes/<name> GET
        /sessions GET
        /sessions/<target> GET
        /sessions/<target>/desktop GET
        /sessions/<target>/details GET
        /sessions/<target>/diff GET
        /sessions/<target>/files GET
        /sessions/<target>/files/image GET
        /sessions/<target>/terminal GET
        /settings GET
        /settings/authenticator GET POST
        /settings/passkeys POST
        /settings/passkeys/<passkey>/remove POST
        /settings/passkeys/<passkey>/rename POST
        /settings/passkeys/options POST
        /settings/password GET POST
        /settings/password/remove POST
        /settings/recovery-codes POST
        /settings/signins/<signin>/end POST
        /settings/signins/end POST
        /signal GET
        /signout POST
        /streams GET
        /streams/<name> GET
        /tasks/<target> GET
    """,
    "operator": """
        /api/v1/agents GET POST
        /api/v1/agents/<name> GET
        /api/v1/agents/<name>/install POST
        /api/v1/agents/<name>/remove POST
        /api/v1/batches POST
        /api/v1/batches/<target>/cancel POST
        /api/v1/batches/<target>/inputs POST
        /api/v1/batches/<target>/retry POST
        /api/v1/batches/<target>/stdin POST
        /api/v1/batches/check POST
        /api/v1/blobs POST
        /api/v1/blobs/missing POST
        /api/v1/builds POST
        /api/v1/builds/check POST
        /api/v1/files POST
        /api/v1/images/<kind>/<name> POST
        /api/v1/images/<kind>/<name>/check POST
        /api/v1/images/<kind>/<name>/remove POST
        /api/v1/logins GET
        /api/v1/logins/<name> POST
        /api/v1/logins/<name>/remove POST
        /api/v1/mcp GET POST
        /api/v1/mcp/<name>/remove POST
        /api/v1/modules POST
        /api/v1/modules/<name>/doctor POST
        /api/v1/modules/<name>/remove POST
        /api/v1/modules/<name>/versions/<version>/promote POST
        /api/v1/modules/<name>/versions/<version>/rollback POST
        /api/v1/nodes/<name>/drain POST
        /api/v1/nodes/<name>/pause POST
        /api/v1/nodes/<name>/resume POST
        /api/v1/pools/<name>/pause POST
        /api/v1/pools/<name>/resume POST
        /api/v1/secrets GET
        /api/v1/secrets/<name> POST
        /api/v1/secrets/<name>/remove POST
        /api/v1/secrets/<name>/share POST
        /api/v1/secrets/<name>/unshare POST
        /api/v1/sessions POST
        /api/v1/sessions/<target>/amend POST
        /api/v1/sessions/<target>/channel GET
        /api/v1/sessions/<target>/commits POST
        /api/v1/sessions/<target>/exec POST
        /api/v1/sessions/<target>/prompts POST
        /api/v1/sessions/<target>/prompts/<number>/interrupt POST
        /api/v1/sessions/<target>/push POST
        /api/v1/sessions/<target>/recordings/<number>/remove POST
        /api/v1/sessions/<target>/remove POST
        /api/v1/sessions/<target>/resume POST
        /api/v1/sessions/<target>/forks POST
        /api/v1/sessions/<target>/snapshots GET POST
        /api/v1/sessions/<target>/snapshots/<name> GET
        /api/v1/sessions/<target>/snapshots/<name>/remove POST
        /api/v1/sessions/<target>/stop POST
        /api/v1/sessions/<target>/terminals GET
        /api/v1/streams POST
        /api/v1/streams/<name>/pause POST
        /api/v1/streams/<name>/pulled POST
        /api/v1/streams/<name>/remove POST
        /api/v1/streams/<name>/resume POST
        /api/v1/streams/<name>/tasks POST
        /api/v1/tasks/<target>/approve POST
        /api/v1/tasks/<target>/reject POST
        /api/v1/tasks/<target>/retry POST
        /api/v1/tokens GET POST
        /api/v1/tokens/<name>/remove POST
        /api/v1/uploads/<key> POST
        /batches/<target>/cancel POST
        /batches/<target>/retry POST
        /environments GET
        /modules/<name>/doctor POST
        /modules/<name>/remove POST
        /modules/<name>/versions/<version>/promote POST
        /modules/<name>/versions/<version>/rollback POST
        /nodes/<name>/order POST
        /pools/<name>/pause POST
        /pools/<name>/resume POST
        /sessions/<target>/amend POST
        /sessions/<target>/forks POST
        /sessions/<target>/recordings/<number>/remove POST
        /sessions/<target>/remove POST
        /sessions/<target>/resume POST
        /sessions/<target>/snapshots GET POST
        /sessions/<target>/snapshots/<name>/remove POST
        /sessions/<target>/stop POST
        /sessions/new GET POST
        /settings/images GET POST
        /settings/images/<kind>/<name>/remove POST
        /settings/images/check POST
        /settings/secrets GET POST
        /settings/secrets/<name>/remove POST
        /settings/secrets/<name>/share POST
        /settings/secrets/<name>/unshare POST
        /settings/tokens GET POST
        /settings/tokens/<name>/remove POST
        /streams/<name>/pause POST
        /streams/<name>/resume POST
        /streams/<name>/tasks POST
        /submit GET POST
        /submit/preview POST
        /tasks/<target>/approve POST
        /tasks/<target>/reject POST
        /tasks/<target>/retry POST
    """,
    "admin": """
        /add-node GET POST
        /add-node/<code_id> GET
        /api/v1/backup GET POST
        /api/v1/console-links POST
        /api/v1/gc POST
        /api/v1/join-codes POST
        /api/v1/join-codes/<code_id> GET
        /api/v1/modules/<name>/versions/<version>/approve POST
        /api/v1/nodes/<name>/revoke POST
        /api/v1/pools POST
        /api/v1/pools/<name>/remove POST
        /api/v1/settings GET
        /api/v1/users GET POST
        /api/v1/users/<name>/disable POST
        /api/v1/users/<name>/enable POST
        /api/v1/users/<name>/remove POST
        /api/v1/users/<name>/reset POST
        /api/v1/users/<name>/role POST
        /api/v1/users/<name>/signout POST
        /modules/<name>/versions/<version>/approve POST
        /nodes/<name>/revoke POST
        /settings/coordinator GET
        /settings/users GET POST
        /settings/users/<name>/<change> POST
        /settings/users/<name>/reset POST
        /settings/users/<name>/role POST
    """,
}
RANKS = list(RIGHTS)
EXPECTED = {
    (method, path): right
    for right, lines in RIGHTS.items()
    for path, *methods in map(str.split, lines.strip().splitlines())
    for method in methods
}
VALUES = {"target": "0123456789ab.1", "index": "1", "number": "1", "change": "disable"}
"""For the parts of a path. They name nothing that exists."""


def application(port):
    """Only for its route table and its guard. The walk calls the real coordinator."""
    coordinator = SimpleNamespace(record=None, vault=None, exposure=SimpleNamespace(remote_api_port=None))
    facts = {"private": True}
    return port.make_app(
        SimpleNamespace(settings=Settings(), coordinator=coordinator, token="home", facts=facts)
    )


def table(port):
    app = application(port)
    return {
        (method, re.sub(r"<[^>]*:(\w+)>", r"<\1>", rule.rule)): right_of(app.view_functions[rule.endpoint])
        for rule in app.url_map.iter_rules()
        for method in rule.methods - {"HEAD"}
    }


def walk(port, visitor, wanted, headers=None):
    """Yields each route that is `wanted`, with its answer to a body that nothing accepts."""
    for method, rule in sorted(table(port), key=lambda route: route[1] == "/signout"):  # It ends the visit.
        if wanted(method, EXPECTED[method, rule]):
            path = re.sub(r"<(\w+)>", lambda part: VALUES.get(part[1], "nothing"), rule)
            sent = {"X-CSRF-Token": visitor.csrf} | (headers or {})
            yield f"{method} {rule}", visitor.request(method, path, b"{" if method == "POST" else None, sent)


def callers(entrance, role):
    """An admin's token of that scope on both ports, and a user of that role in a browser."""
    user = entrance.invite("admin")[0]
    token = entrance.token(user, scope=role)
    yield api_port, Visitor(entrance.api_url, token)
    yield console_port, Visitor(entrance.url, token)
    if role != "metrics":
        yield console_port, entrance.person(role).browser


def test_each_route_declares_the_right_that_was_decided():
    assert table(console_port) == EXPECTED
    api_alone = table(api_port)
    assert api_alone.items() <= EXPECTED.items()
    assert {path for _, path in api_alone if not path.startswith("/api/v1/")} <= {"/metrics", "/health"}


def test_a_stranger_is_refused_everywhere_but_at_the_public_routes(entrance):
    ended = entrance.person("admin")
    entrance.owner.api(f"/users/{ended.name}/signout", {})
    before = entrance.ledger()
    strangers = [(console_port, ended.browser)]
    for token in None, "0" * 40:
        strangers += [
            (api_port, Visitor(entrance.api_url, token)),
            (console_port, Visitor(entrance.url, token)),
        ]
    for port, visitor in strangers:
        for route, reply in walk(port, visitor, lambda _, right: right != "public"):
            sent_to_sign_in = reply.status == 303 and reply.headers["Location"].startswith("/signin")
            assert reply.status == 401 or (sent_to_sign_in and route.startswith("GET")), route
    assert entrance.ledger() == before


@pytest.mark.parametrize("role", RANKS[1:-1])
def test_too_few_rights_are_refused(entrance, role):
    for port, visitor in callers(entrance, role):
        before = entrance.ledger()
        replies = dict(walk(port, visitor, lambda _, right: RANKS.index(right) > RANKS.index(role)))
        assert replies and entrance.ledger() == before
        for route, reply in replies.items():
            assert reply.status == 403 and "takes the role" in reply.words, route


@pytest.mark.parametrize("role", RANKS[1:])
def test_just_enough_rights_get_past_the_guard(entrance, role):
    for port, visitor in callers(entrance, role):
        for route, reply in walk(port, visitor, lambda _, right: right == role):
            assert reply.status != 401 and reply.status < 500 and "takes the role" not in reply.words, route


def test_a_websocket_passes_the_same_guards_and_only_a_channel_takes_one(entrance):
    handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    handshake["Sec-WebSocket-Key"] = "A" * 22 + "=="
    for port, url in (api_port, entrance.api_url), (console_port, entrance.url):
        for token, status in (None, 401), (entrance.token(scope="viewer"), 403), (entrance.home_token, 404):
            replies = dict(walk(port, Visitor(url, token), lambda method, _: method == "GET", handshake))
            assert replies.pop("GET /api/v1/sessions/<target>/channel").status == status
            watching = replies.pop("GET /api/v1/sessions/<target>/desktop/channel")
            assert watching.status == (404 if token else 401)
            assert {(reply.status, reply.text) for reply in replies.values()} == {(403, "")}


def test_a_post_needs_the_csrf_token_of_its_own_sign_in(entrance):
    browser = entrance.as_owner()
    for browser.csrf in "", entrance.as_owner().csrf:
        for route, reply in walk(
            console_port, browser, lambda method, right: method == "POST" and right != "public"
        ):
            assert reply.status == 403 and "reload it" in reply.words, route


@pytest.mark.parametrize(
    "foreign", [{"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "cross-site"}], ids=min
)
def test_no_route_serves_another_sites_page(entrance, foreign):
    for route, reply in walk(console_port, entrance.as_owner(), lambda *_: True, foreign):
        assert reply.status == 403 and "came from a page" in reply.words, route


@pytest.mark.parametrize("port", [api_port, console_port], ids=["api", "console"])
async def test_a_route_that_declares_nothing_is_refused_even_to_the_owner(port):
    app, headers = application(port), {"Authorization": "Bearer home"}

    @app.get("/api/v1/forgotten")
    async def forgotten():
        return "served"

    reply = await app.test_client().get("/api/v1/forgotten", headers=headers)
    assert reply.status_code == 403 and b"declares no right" in await reply.get_data()

"""What holds for every page: the keyboard, themes, local times, phones and accessibility."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.browser.tabs import PHONE, WIDE

pytestmark = pytest.mark.slow

LONG = "unbroken" * 25


@pytest.fixture(scope="module")
def addresses(harbour):
    script = f"echo {{}}; echo {{}} >&2; echo x >{{}}; [ {{#}} = 1 ] # {LONG}"
    ended = harbour.finished("map", "-e", f"A={LONG}", "--shell", "--", script, ":::", LONG, f"{LONG}2")
    stuck = harbour.cli.detach("run", "--needs", LONG, "--gpus", 1, "--", "true")
    running, release = harbour.gated("echo started; await end")
    harbour.cli("user", "add", LONG[:50])
    harbour.cli("token", "create", LONG[:50], "--user", LONG[:50])
    harbour.cli("secret", "set", LONG[:128], input="a long secret")
    harbour.cli("secret", "share", LONG[:128], LONG[:50])
    yield [
        *("/", "/batches", "/nodes", "/nodes/dinghy", "/add-node", "/ledger?kind=all", "/nowhere"),
        *(f"/batches/{ended}", f"/batches/{stuck}", f"/submit?again={ended}"),
        *(f"/jobs/{ended}.2", f"/jobs/{running}.1", f"/jobs/{ended}.1/files/0"),
        *(f"/settings{page}" for page in ("", "/password", "/tokens", "/secrets", "/users", "/coordinator")),
        "/signin?again",
    ]
    release("end")
    harbour.cli("cancel", stuck)
    harbour.cli("wait", running)


def test_the_bar_stays_one_row_whatever_the_fleets_state_is(harbour, owner):
    owner.goto("/ledger")
    expect(owner.locator("#signal")).to_be_visible()
    height = owner.locator(".quay").bounding_box()["height"]
    owner.locator("#signal span").evaluate("signal => { signal.textContent = '100,000 running' }")
    assert owner.locator(".quay").bounding_box()["height"] == height < 60
    assert owner.evaluate("document.documentElement.scrollWidth - innerWidth") == 0


def test_no_page_is_wider_than_a_phone(harbour, tab, addresses):
    page, too_wide = tab(**harbour.signed_in, viewport=PHONE), {}
    for address in addresses:
        page.goto(address)
        expect(page.locator("#signal, .bare")).to_be_visible()
        if excess := page.evaluate("document.documentElement.scrollWidth - innerWidth"):
            too_wide[address] = excess
    assert too_wide == {}
    page.goto("/")
    expect(page.get_by_role("link", name="Settings")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(("scheme", "viewport"), [("light", WIDE), ("dark", PHONE)])
def test_axe_finds_no_fault_with_any_page(harbour, tab, addresses, axe, scheme, viewport):
    page, faults = tab(**harbour.signed_in, color_scheme=scheme, viewport=viewport), []
    for address in addresses:
        page.goto(address)
        page.evaluate(axe)
        # To preload, it would fetch the style sheets again, in ways that the CSP forbids.
        for rule in page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })")["violations"]:
            faults.append(f"{address}: {rule['id']}: {[node['html'][:120] for node in rule['nodes'][:2]]}")
    assert not faults, "\n".join(faults)


def test_the_keyboard_skips_goes_steps_and_can_be_told_to_stop(harbour, owner):
    batch = harbour.finished("map", "--range", "1..2", "--", "true")
    owner.goto("/")
    owner.keyboard.press("Tab")
    expect(owner.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    owner.keyboard.press("Enter")
    expect(owner.get_by_role("main")).to_be_focused()
    for keys, address in ("gl", "/ledger"), ("gn", "/nodes"), ("n", "/submit"), ("gb", "/batches"):
        owner.keyboard.type(keys)
        owner.wait_for_url(address)
    owner.keyboard.type("jjk\n")
    owner.wait_for_url(f"/batches/{batch}")
    owner.keyboard.type("?")
    owner.get_by_role("dialog", name="Keyboard shortcuts").get_by_label("Use these keys").press("Space")
    owner.keyboard.press("Escape")
    owner.keyboard.type("/")
    expect(owner.locator("#jump")).not_to_be_focused()


def test_the_box_jumps_to_a_batch_a_job_a_node_or_a_search(harbour, owner):
    batch = harbour.finished("map", "--range", "1..2", "--", "true")
    owner.goto("/")
    for typed, address in (
        (batch[:6], f"/batches/{batch}"),
        (f"{batch[:6]}.2", f"/jobs/{batch}.2"),
        ("dinghy", "/nodes/dinghy"),
        ("deck", "/nodes?search=deck"),
        ("a&b", "/batches?search=a%26b"),
    ):
        owner.keyboard.type(f"/{typed}\n")
        owner.wait_for_url(harbour.home_page + address)


def test_the_theme_follows_the_system_until_one_is_chosen(harbour, tab):
    def is_dark():
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]) < 128")

    page = tab(**harbour.signed_in, color_scheme="dark")
    page.goto("/")
    assert is_dark()
    page.get_by_role("button", name="owner").click()
    page.get_by_role("button", name="Light").click()
    page.goto("/nodes")
    assert not is_dark()
    page.keyboard.press("t")
    assert is_dark()


def test_times_are_in_the_viewers_zone(harbour, tab):
    page = tab(**harbour.signed_in, timezone_id="Asia/Kathmandu")
    page.goto("/ledger")
    time = page.locator("tbody time").first
    local = datetime.fromisoformat(time.get_attribute("datetime")).astimezone(ZoneInfo("Asia/Kathmandu"))
    expect(time).to_contain_text(f"{local:%H:%M:%S}")


def test_a_static_file_is_cached_for_good_only_under_its_own_hash(owner):
    owner.goto("/")
    address = owner.locator("link[rel=stylesheet]").first.get_attribute("href")
    assert "immutable" in owner.request.get(address).headers["cache-control"]
    assert owner.request.get("/static/0/console.css").headers["cache-control"] == "no-cache"


def test_a_wrong_address_gets_a_page_that_names_the_cause(owner):
    for address, status, cause in (
        ("/batches/ffffffffffff", 404, "No batch has an id that starts with"),
        ("/nodes/absent", 404, "There is no node named"),
        ("/batches?before=x", 400, "must be a whole number"),
        ("/?period=ever", 400, "must be one of"),
    ):
        assert owner.goto(address).status == status
        expect(owner.get_by_role("main")).to_contain_text(cause)

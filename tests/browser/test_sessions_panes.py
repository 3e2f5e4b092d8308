"""A session's Terminal, Files and Diff."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.doorway import press, says
from tests.browser.harbour import DISGUISED, HOSTILE, UNDISGUISED
from tests.browser.marina import is_in, run, screen
from tests.browser.session_scenes import stage, tour
from tests.browser.tabs import PHONE, WIDE
from tests.commands import eventually

pytestmark = pytest.mark.slow

ATTACK = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>alert(1)</script></svg>'


def test_a_terminal_has_colours_under_the_csp_follows_the_window_and_lets_the_focus_go(marina, skipper):
    def has_size(mark):
        rows = skipper.locator(".xterm-rows > div").count()
        run(skipper, f"echo {mark}=$(stty size).")
        expect(shown).to_contain_text(re.compile(rf"{mark}={rows} \d+\."))
        return rows, int(re.search(rf"{mark}={rows} (\d+)", shown.inner_text())[1])

    skipper.goto("/sessions/new")
    skipper.get_by_label("Agent", exact=True).select_option("none")
    press(skipper, "Start the session")
    shown = screen(skipper)
    run(skipper, r"printf '\033[32m%s\033[38;2;1;200;3m%s\033[0m\n' gre''en tr''ue")
    expect(shown.get_by_text("green", exact=True)).to_have_css("color", "rgb(95, 211, 166)")
    expect(shown.get_by_text("true", exact=True)).to_have_css("color", "rgb(1, 200, 3)")
    wide = has_size("wide")
    skipper.set_viewport_size(PHONE)
    expect(skipper.locator(".xterm-rows > div")).not_to_have_count(wide[0])
    assert 30 < has_size("narrow")[1] < 50 < wide[1]
    run(skipper, "echo asl''eep; sleep 600")
    expect(shown).to_contain_text("asleep")
    press(skipper, "^C")
    run(skipper, "exit 3")
    expect(skipper.locator("#link-state")).to_have_text("It exited with code 3")
    skipper.keyboard.press("F6")
    expect(skipper.get_by_role("button", name="New terminal")).to_be_focused()


def test_escapes_reach_neither_the_title_nor_a_link(marina, skipper):
    skipper.goto(marina.session(agent="none").reach("idle").page + "/terminal")
    shown, asked = screen(skipper), []
    skipper.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    run(
        skipper,
        r"clear; printf '\033]0;boarded\007\033]8;;https://example.org\007%s\033]8;;\007\n' '<img src=x>'tap",
    )
    expect(shown).to_contain_text("<img src=x>tap")
    for act in skipper.locator(".xterm-screen").hover, skipper.locator(".xterm-screen").click:
        act(position={"x": 30, "y": 8})
    assert "boarded" not in skipper.title() and asked == []
    expect(skipper.locator("#screen").locator("img, a")).to_have_count(0)


def test_a_terminal_survives_a_cut_and_a_reload_and_never_wakes_a_stopped_session(marina, tab):
    page, session = tab(), marina.session(agent="none").reach("idle")
    relay, home = marina.through_relay(page)
    page.goto(f"{home}{session.page}/terminal")
    shown = screen(page)
    relay.deaf = True
    run(page, "echo x >>typed; echo un''heard")
    eventually(lambda: session.sh("cat typed; true"))
    relay.cut()
    run(page, "echo y >>typed; echo af''ter")
    expect(shown).to_contain_text("after")
    assert session.sh("cat typed") == "x\ny\n" and shown.inner_text().count("unheard") == 1

    run(page, "stty -icanon -echo; echo rea''dy; head -c 700000 | wc -c; stty sane")
    expect(shown).to_contain_text("ready")
    page.keyboard.insert_text("z" * 700_000)  # More than the window, as is the output that follows.
    expect(shown).to_contain_text(re.compile(r"ready\s*700000"))
    run(page, "seq 90000; echo the e''nd")
    expect(shown).to_contain_text("the end")
    page.reload()
    expect(screen(page)).to_contain_text(re.compile(r"89999\s*90000\s*the end"))

    press(page, "New terminal")
    expect(page.locator("#terminals button")).to_have_count(2)
    expect(screen(page)).not_to_contain_text("the end")
    press(page, "Close")
    eventually(lambda: len(session.api("/terminals")["terminals"]) == 1)
    press(page, "1 · shell")
    expect(screen(page)).to_contain_text("the end")
    session.api("/stop", {})
    expect(page.locator("#link-state")).to_contain_text("The session has stopped")
    is_in(page, "stopped")


def test_a_new_terminal_has_its_button_before_the_seat_lists_it(marina, skipper):
    def lose_acks(near):
        far = near.connect_to_server()
        near.on_message(lambda frame: '"Ack"' in frame or far.send(frame))

    session = marina.session(agent="none").reach("idle")
    skipper.route_web_socket("**/channel", lose_acks)
    skipper.goto(f"{session.page}/terminal")
    screen(skipper)
    expect(skipper.locator("#terminals [aria-pressed=true]")).to_have_text(["1 · shell"])
    assert session.api("/terminals")["terminals"] == []


def test_a_list_that_comes_late_does_not_bring_back_a_closed_terminal(marina, skipper):
    session, held = marina.session(agent="none").reach("idle"), []
    skipper.goto(f"{session.page}/terminal")
    expect(screen(skipper)).to_contain_text(re.compile(r"\S"))
    skipper.route("**/terminals", lambda route: held.append(route))
    with skipper.expect_request("**/terminals"):
        press(skipper, "New terminal")
    expect(screen(skipper)).to_contain_text(re.compile(r"\S"))
    both = session.api("/terminals")
    assert len(both["terminals"]) == 2
    press(skipper, "Close")
    assert skipper.locator("#terminals button").all_inner_texts() == ["1 · shell"]
    with skipper.expect_request_finished():
        held.pop().fulfill(json=both)
    skipper.evaluate("session.api('')")  # By the end of this, the page has read the answer.
    assert skipper.locator("#terminals button").all_inner_texts() == ["1 · shell"]


def test_files_are_listed_and_shown_and_none_of_them_runs(marina, skipper):
    session = marina.session(agent="none")
    files = {
        "hold/attack.svg": ATTACK,
        "page.html": "<script>alert(1)</script>\r\n\x1b[2J",
        HOSTILE: "",
        DISGUISED: "\1",
    }
    session.sh(
        "mkdir hold; seq 5000 >long; head -c 9 /dev/zero >zeros; ln -s hold inside; ln -s $HOME outside"
    )
    for name, content in files.items():
        session.api("/exec", {"argv": ["tee", "--", name], "stdin": content})

    def choose(name):
        skipper.locator("tbody").get_by_role("link", name=name).click()

    skipper.goto(f"{session.page}/files")
    names = ["hold/", HOSTILE, "inside", "long", "outside", "page.html", UNDISGUISED, "zeros"]
    expect(skipper.locator("tbody a")).to_have_text(names)
    for name, shown in (HOSTILE, "is empty"), ("zeros", "neither text nor"), ("long", "only its start"):
        choose(name)
        expect(skipper.locator(".sheet")).to_contain_text(shown)
    with skipper.expect_download() as download:
        skipper.get_by_role("link", name="Download").click()
    assert download.value.path().read_text().endswith("\n5000\n")
    choose("page.html")
    expect(skipper.locator(".listing code")).to_have_text(["<script>alert(1)</script>", "␛[2J"])
    choose("outside")
    says(skipper, "leads out of the workspace")
    choose("inside")
    choose("attack.svg")
    expect(skipper.locator(".picture img")).to_have_js_property("naturalWidth", 9)
    headers = skipper.request.get(skipper.locator(".picture img").get_attribute("src")).headers
    assert "sandbox" in headers["content-security-policy"] and "attachment" in headers["content-disposition"]
    for path, cause in ("../home", "has no \\.\\."), ("gone.txt", "no such file"):
        skipper.goto(f"{session.page}/files?path={path}")
        says(skipper, cause)


def test_a_repositorys_changes_are_shown_as_text_and_its_registry_is_offered(marina, skipper):
    skipper.goto("/sessions/new")
    skipper.get_by_label("Repository").fill(f"{marina.repository}#main")
    press(skipper, "Start the session")
    expect(skipper.locator("#needs")).to_contain_text("pyproject.toml")
    press(skipper, "Allow @pypi")
    expect(skipper.locator("#margin")).to_contain_text("pypi.org:443")
    skipper.get_by_role("link", name="Diff").click()
    expect(skipper.get_by_role("heading", name="Nothing has changed yet")).to_be_visible()

    script = """mv README.md README; sed -i 's/= 12/= 12.42/' tides/heights.py; seq 1500 >long
        head -c 9 /dev/zero >zeros; printf '%s\\033[2J\\ndiff --git a/x b/x\\n' "$0" >"$0"
        ln -sf README pyproject.toml"""
    exec_ = {"argv": ["sh", "-ec", script, HOSTILE + DISGUISED]}
    marina.entrance.owner.api(f"/sessions/{marina.shown(skipper)['id']}/exec", exec_)
    skipper.get_by_role("link", name="Look again").click()
    changes, hostile = skipper.locator(".change"), HOSTILE + UNDISGUISED
    names = [hostile, "README.md → README", "long", "pyproject.toml", "tides/heights.py", "zeros"]
    expect(changes.locator("summary code")).to_have_text(names)
    expect(changes.nth(0).locator(".added")).to_have_text([f"+{hostile}␛[2J", "+diff --git a/x b/x"])
    expect(changes.nth(3).locator(".added")).to_have_text(["+README"])
    mended = changes.nth(4).locator(".removed, .added")
    expect(mended).to_have_text(["-PERIOD_HOURS = 12", "+PERIOD_HOURS = 12.42"])
    assert mended.locator("i").evaluate_all("all => all.map(each => each.dataset.n)") == ["3", "", "", "3"]
    expect(changes.nth(5).locator("summary")).to_contain_text("binary")
    with skipper.expect_download() as download:
        skipper.get_by_role("link", name="Download the patch").click()
    assert "+PERIOD_HOURS = 12.42" in download.value.path().read_text()
    skipper.get_by_role("link", name="Show the rest of this change").click()
    expect(changes.locator(".added")).to_have_count(1500)
    skipper.get_by_role("link", name="Open the file").click()
    expect(skipper.locator("#L1500")).to_have_text("1500")


@pytest.mark.parametrize(("scheme", "viewport"), [("dark", PHONE), ("light", WIDE)])
def test_every_page_of_a_session_fits_and_axe_finds_no_fault(marina, tab, axe, scheme, viewport):
    page, faults = tab(**marina.signed_in, color_scheme=scheme, viewport=viewport), []
    for view in tour(page, stage(marina, "unbroken" * 25)):
        if excess := page.evaluate("document.documentElement.scrollWidth - innerWidth"):
            faults.append(f"{view} is {excess} pixels too wide")
        page.evaluate(axe)
        for rule in page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })")["violations"]:
            faults.append(f"{view}: {rule['id']}: {[node['html'][:120] for node in rule['nodes'][:2]]}")
    assert not faults, "\n".join(faults)

"""Pages stay current without getting in the viewer's way, and at little cost."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.tabs import sign_in

pytestmark = pytest.mark.slow

# Polls are timed by the page, so these tests note the timers that it sets, and fire them at will.
TIMERS = """{
    const timers = new Map();
    let last = 0;
    window.setTimeout = (act, milliseconds) => (timers.set(++last, { act, milliseconds }), last);
    window.clearTimeout = (id) => timers.delete(id);
    window.fireTimers = () => [...timers].map(([id, { act }]) => (timers.delete(id), act()));
    window.pauses = [];
    window.polls = 0;
    addEventListener("htmx:beforeRequest", () => polls++);
    addEventListener("htmx:afterRequest", () => pauses.push(timers.get(last)?.milliseconds));
}"""


def test_the_overview_shows_work_come_and_go_with_where_it_runs_and_charts_it(harbour, owner):
    owner.goto("/")
    batch, release = harbour.gated("await end; : {}", "map", "--range", "1..3")
    expect(owner.get_by_role("heading", level=1)).to_have_text("All is well")
    expect(owner.locator("#pier-dinghy .berths i[class]")).to_have_count(3)
    expect(owner).to_have_title("3 running · Overview · Moorage")
    release("end")
    expect(owner.locator("#recent")).to_contain_text(batch)
    expect(owner.locator("#chart-throughput path.succeeded")).to_have_attribute("d", re.compile("^M"))
    owner.get_by_role("link", name="1 hour").click()
    owner.get_by_role("img", name="CPUs").press("ArrowLeft")
    # A mean of samples, one of which may have fallen while jobs waited.
    expect(owner.locator("#chart-use output")).to_contain_text(re.compile(r"of [\d.]+ CPUs, \d+ queued"))


def test_an_update_leaves_focus_selection_scroll_details_and_typed_text_alone(harbour, tab):
    page = tab(**harbour.signed_in, viewport={"width": 1280, "height": 300})
    harbour.finished("run", "--", "true")
    page.goto("/ledger")
    entry = page.locator("#" + page.locator("tbody tr").first.get_attribute("id"))
    entry.get_by_text("Raw").click()
    page.get_by_role("searchbox").fill("half a wor")
    page.get_by_label("Kind of entry").select_option("Nodes")
    page.evaluate("scrollTo(0, 120)")
    batch = harbour.finished("run", "--", "true")
    expect(page.locator("tbody")).to_contain_text(batch)
    expect(page.get_by_role("searchbox")).to_have_value("half a wor")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_label("Kind of entry")).to_have_value("node.")
    expect(entry.locator("pre")).to_be_visible()
    assert page.evaluate("scrollY") >= 120

    batch, release = harbour.gated("await {}; false", "map", "--range", "1..3")
    release(1)
    page.goto(f"/batches/{batch}")
    expect(page.locator("#progress b").first).to_have_text("1")
    page.locator("#progress b").first.select_text()
    release(2)
    expect(page.locator("#progress")).to_contain_text("2 failed")
    assert page.evaluate("String(getSelection())") == "1"
    page.get_by_role("button", name="Retry").click()
    page.get_by_label("Memory").fill("2G")
    release(3)
    expect(page.locator("#progress")).to_contain_text("took")
    expect(page.get_by_label("Memory")).to_be_focused()
    expect(page.get_by_label("Memory")).to_have_value("2G")


def test_polls_slow_down_while_nothing_changes_and_stop_when_hidden_or_succeeded(harbour, owner):
    owner.add_init_script(TIMERS)
    owner.goto("/batches?search=nothing+like+this")
    for done in range(1, 9):
        owner.evaluate("fireTimers()")
        owner.wait_for_function("done => pauses.length >= done", arg=done)
    pauses = owner.evaluate("pauses")
    assert pauses == sorted(pauses) and (pauses[0], pauses[-1]) == (2000, 8000)
    owner.evaluate("Object.defineProperty(document, 'hidden', { value: true }); fireTimers()")
    assert owner.evaluate("polls") == len(pauses)
    batch = harbour.finished("run", "--", "true")
    for address in f"/batches/{batch}", f"/jobs/{batch}.1":
        owner.goto(address)
        assert owner.evaluate("fireTimers(), polls") == 0


def test_a_failed_batch_and_its_job_show_a_retry_that_was_made_elsewhere(harbour, owner):
    harbour.cli.write("mended", "#!/bin/sh\nexit 1", 0o755)
    batch, job = harbour.finished("run", "--", "./mended"), owner.context.new_page()
    owner.goto(f"/batches/{batch}")
    job.goto(f"/jobs/{batch}.1")
    harbour.cli.write("mended", "#!/bin/sh\necho afloat", 0o755)
    harbour.cli("retry", batch)
    expect(owner.locator("#progress")).to_contain_text("1 succeeded")
    expect(job.get_by_role("region", name="stdout")).to_have_text("afloat")


def test_a_banner_tells_of_an_outage_or_an_ended_sign_in_and_goes_by_itself(empty_harbour, tab):
    page = tab(**empty_harbour.signed_in)
    page.goto("/batches")
    empty_harbour.coordinator.stop()
    expect(page.get_by_role("alert")).to_contain_text("The coordinator has not answered since")
    expect(page).to_have_title(re.compile("^Unreachable"))
    empty_harbour.coordinator.start()
    expect(page.locator("#adrift")).to_be_empty()
    batch = empty_harbour.cli.detach("run", "--", "true")
    expect(page.locator("tbody")).to_contain_text(batch)
    other = page.context.new_page()
    other.goto("/")
    other.get_by_role("button", name="owner").click()
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has ended")
    sign_in(other, empty_harbour.cli)
    expect(page.locator("#adrift")).to_be_empty()
    page.get_by_role("button", name="owner").click()
    page.get_by_role("button", name="Sign out").click()  # Its form must hold the new sign-in's token.
    page.wait_for_url("**/signin*")

"""A stream's board, and a task's page."""

import pytest
from playwright.sync_api import expect

from tests.browser.doorway import press, says
from tests.browser.harbour import HOSTILE
from tests.browser.stream_scenes import TASKS, pages, stage
from tests.browser.tabs import PHONE
from tests.streams.works import first_then

pytestmark = pytest.mark.slow


def test_a_task_is_added_read_sent_back_and_approved_only_as_it_was_shown(marina, skipper, tab, project):
    works = stage(marina, project, "soundings", {})
    skipper.goto("/streams")
    skipper.get_by_role("link", name="soundings").click()
    press(skipper, "Add the task")
    says(skipper, "needs some text")
    press(skipper, "Pause")
    skipper.get_by_label("New task").fill(
        f"{HOSTILE}\n" + first_then("echo '<b>BUG' >a.txt", "date +%N >a.txt")
    )
    press(skipper, "Add the task")
    expect(skipper.get_by_role("region", name="Queued")).to_contain_text(HOSTILE)
    press(skipper, "Resume")
    skipper.get_by_role("region", name="Needs a person").get_by_role("link", name=HOSTILE).click()
    skipper.get_by_text("Its output").first.click()
    expect(skipper.locator("#event-3").get_by_text("./a.txt:1:<b>BUG")).to_be_visible()
    expect(skipper.locator("#changes")).to_contain_text("a.txt")
    expect(skipper.locator("main img, main pre b")).to_have_count(0)

    watcher = tab(**marina.as_user("viewer"))
    watcher.goto(address := skipper.url)
    expect(watcher.locator("#standing")).to_contain_text("needs approval")
    expect(watcher.get_by_role("main").get_by_role("button")).to_have_count(0)

    other = tab(**marina.signed_in)
    other.goto(address)
    press(other, "Send back")
    other.get_by_label("What is to change").fill("Once more.")
    press(other.locator("#send-back"), "Send back")
    says(other, "sent task")
    says(skipper, "a commit that this page does not show")
    ((number, _),) = works.rest().items()
    expect(skipper.locator("#standing")).to_contain_text("needs approval")
    expect(skipper.get_by_role("button", name="Approve")).to_have_count(0)
    skipper.get_by_role("link", name="Show the new commit").click()
    press(skipper, "Reject")
    press(skipper.locator("#reject"), "Reject")
    skipper.get_by_role("region", name="Ended").get_by_role("link").click()
    press(skipper, "Retry")
    says(skipper, "goes on")
    works.rest()
    skipper.goto(address)
    press(skipper, f"Approve {works.task(number)['commit'][:8]}")
    expect(skipper.get_by_role("region", name="Ended")).to_contain_text("landed")
    works("rm", works.name, "--force")


def test_its_user_is_led_from_the_overview_to_a_task_and_told_how_to_get_what_landed(
    marina, skipper, tab, project
):
    works = stage(marina, project, "leadline", {})
    works("pause", works.name)
    number = works.add("Sound it\n" + first_then("echo BUG >a.txt", "echo fine >a.txt"))
    skipper.goto(f"/jump?to=%23{number}")
    works("resume", works.name)
    expect(skipper.get_by_role("list", name="Steps")).to_contain_text("approval, now")
    expect(skipper.locator("main .notice")).to_have_count(0)
    skipper.get_by_role("link", name="Show the commit").click()

    skipper.locator("#event-1 a.mono").click()
    skipper.get_by_role("link", name=f"task {number}", exact=True).click()
    skipper.locator("#event-3 a.mono").click()
    expect(skipper.get_by_role("link", name="Open the stream")).to_have_attribute("href", "/streams/leadline")
    expect(skipper.get_by_role("button", name="Retry")).to_have_count(0)
    expect(skipper.get_by_role("link", name="gate tests")).to_have_attribute("href", f"/tasks/{number}")

    skipper.goto("/")
    concern = skipper.locator("#concerns li").filter(has_text="leadline")
    expect(concern).to_contain_text("1 task needs your approval")
    (other := tab(**marina.as_user("operator"))).goto("/")
    expect(other.locator("#concerns li").filter(has_text="leadline")).to_have_count(0)
    concern.get_by_role("link").click()
    expect(skipper.get_by_text("moorage stream pull")).to_have_count(0)
    skipper.get_by_role("link", name="Sound it").click()
    skipper.get_by_role("button", name="Approve").click()
    expect(skipper.get_by_text("moorage stream pull leadline")).to_be_visible()
    works("pull", works.name)
    expect(skipper.get_by_text("moorage stream pull")).to_have_count(0)

    works.apply(more="time_budget = '0.001s'")
    press(skipper, "Resume")
    says(skipper, "still held")
    skipper.goto("/")
    expect(concern).to_contain_text("is held")
    works("rm", works.name, "--force")


def test_the_pages_fit_a_phone_and_axe_finds_no_fault(marina, tab, axe, project):
    works = stage(marina, project, tasks={"landed": TASKS["landed"], "help": f"{'long' * 40}\nwrite a BUG"})
    page = tab(**marina.signed_in, viewport=PHONE, color_scheme="dark")
    for address in pages(works).values():
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") == 0, address
        page.evaluate(axe)
        found = page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })")["violations"]
        assert [(rule["id"], rule["nodes"][0]["html"]) for rule in found] == []
    works("rm", works.name, "--force")

import shlex

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def upload(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


def submit(page, harbour):
    """Returns the results."""
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("status")).to_contain_text("Submitted")
    results = harbour.cli.lines("wait", page.url.rpartition("/")[2], code=None)
    return sorted(results, key=lambda result: result["index"])


def printed(results):
    return [result["stdout"] for result in results]


@pytest.mark.parametrize(
    ("source", "field", "items", "command"),
    [
        ("A list", "Items", "1\n\n2\n", "echo n{}"),
        ("A range", "Range", "1..2", "echo n{}"),
        ("CSV", "Items", "x;y\nn;1\nn;2", "echo {x}{y}"),
        ("JSON lines", "Items", '["n", 1]\n["n", 2]', "echo {1}{2}"),
    ],
)
def test_each_source_of_items_is_previewed_and_run(harbour, owner, source, field, items, command):
    owner.goto("/submit")
    owner.get_by_label("Command", exact=True).fill(command)
    owner.get_by_label(source).check()
    owner.get_by_label(field, exact=True).fill(items)
    expect(owner.locator(".commands li")).to_have_text(["echo n1", "echo n2"])
    assert printed(submit(owner, harbour)) == ["n1\n", "n2\n"]


def test_the_command_line_that_is_shown_does_the_same(harbour, owner):
    harbour.cli("secret", "set", "TIDE", input="a long secret")
    harbour.cli.write("note.txt", "noted\n")
    owner.context.grant_permissions(["clipboard-read", "clipboard-write"])
    owner.goto("/submit")
    owner.get_by_label("Command", exact=True).fill('cat note.txt\necho "$WHO" ${#TIDE} {} | tee out{#}')
    owner.get_by_label("Run it as a shell script").check()
    owner.get_by_label("A list").check()
    owner.get_by_label("Items", exact=True).fill("it's\n$(true)")
    owner.get_by_label("Input files").set_input_files(upload("note.txt", "noted\n"))
    for summary in owner.locator("summary").all():
        summary.click()
    fields = {"Files to keep": "out{#}", "Variables": "WHO=a b", "Secrets": "TIDE", "On nodes": "deck=aft"}
    for label, text in (fields | {"Timeout": "1m"}).items():
        owner.get_by_label(label, exact=True).fill(text)
    expect(owner.locator("#preview")).to_contain_text("--timeout 1m")
    owner.get_by_role("button", name="Copy the command").click()
    line = shlex.split(owner.evaluate("navigator.clipboard.readText()"))
    results = submit(owner, harbour)
    assert printed(results) == ["noted\na b 13 it's\n", "noted\na b 13 $(true)\n"]
    assert line[:4] == ["moorage", "map", "-i", "note.txt"]
    assert sorted(printed(harbour.cli.lines(*line[1:]))) == sorted(printed(results))


def test_a_refused_form_keeps_its_text_and_its_files_and_names_each_field(harbour, owner):
    owner.goto("/submit")
    owner.get_by_label("Command", exact=True).fill("./greet '</textarea>'")
    owner.get_by_label("Input files").set_input_files(upload("greet", '#!/bin/sh\necho "$1 $2"'))
    owner.get_by_label("CSV").check()
    owner.get_by_label("Or a file of items").set_input_files(upload("rows.csv", "name\nahoy\n"))
    owner.get_by_text("Resources").click()
    owner.get_by_label("CPUs").fill("many")
    owner.get_by_role("button", name="Submit").click()
    expect(owner.locator("[aria-invalid]")).to_have_value("many")
    expect(owner.get_by_label("CPUs")).to_be_focused()
    owner.get_by_label("CPUs").clear()
    owner.get_by_text("a command, variables, secrets").click()
    owner.get_by_label("Secrets").fill("UNKNOWN")
    owner.get_by_role("button", name="Submit").click()
    expect(owner.locator("[aria-invalid]")).to_have_value("UNKNOWN")
    owner.get_by_label("Secrets").clear()
    assert printed(submit(owner, harbour)) == ["</textarea> ahoy\n"]


@pytest.mark.parametrize(
    ("rest", "end"), [(b"\xff", "ff"), ((b"\n" + b" " * 1023) * 9000, "7a")], ids=["not UTF-8", "long"]
)
def test_a_file_of_items_that_no_field_could_hold_is_kept_as_it_is(harbour, owner, rest, end):
    owner.goto("/submit")
    owner.get_by_label("A list").check()
    owner.get_by_label("Or a file of items").set_input_files(upload("names", "") | {"buffer": b"z" + rest})
    owner.get_by_label("Command", exact=True).fill("printf %s {} | od -An -tx1")
    owner.get_by_label("Run it as a shell script").check()
    expect(owner.locator("#preview")).to_contain_text("Press “Check first” to have the file of items read")
    owner.get_by_role("button", name="Check first").click()
    expect(owner.get_by_label("names (")).to_be_checked()
    expect(owner.locator("#preview")).to_contain_text("1 job")
    (said,) = printed(submit(owner, harbour))
    assert said.split()[-1] == end


def test_a_file_of_the_coordinator_is_not_sent_for_being_named(harbour, owner):
    harbour.cli.write("private.txt", "the coordinator's own")  # In the folder where it was started.
    owner.goto("/submit")
    owner.get_by_label("Command", exact=True).fill("cat private.txt")
    (result,) = submit(owner, harbour)
    assert "No such file" in result["stderr"]


@pytest.mark.parametrize("total", [2, 201])
def test_a_batch_is_run_again_with_its_items_and_files_and_a_mended_script(harbour, owner, total):
    harbour.cli.write("show", "#!/bin/sh\nexit 1", 0o755)
    harbour.cli.write("shared", "shared ")
    names = [harbour.cli.write(f"own/{index}", str(index)).name for index in range(total)]
    words = "-e", "A=b", "--max-fails", 1, "-o", "{/}.out", "--", "./show", "shared", "own/{}", ":::", *names
    owner.goto(f"/batches/{harbour.finished('map', *words)}")
    owner.get_by_role("link", name="Run again").click()
    expect(owner.get_by_label("Files to keep")).to_have_value("{/}.out")
    expect(owner.locator("#preview")).to_contain_text(f"{total} jobs")
    owner.get_by_label("Input files", exact=True).set_input_files(
        upload("show", "#!/bin/sh\necho $A; cat $1 $2")
    )
    assert printed(submit(owner, harbour)) == [f"b\nshared {name}" for name in names]


def test_a_form_that_is_sent_twice_makes_one_batch(harbour, owner):
    owner.goto("/submit")
    form = {name: owner.locator(f"#batch-form [name={name}]").input_value() for name in ("csrf", "nonce")}

    def send(command):
        return owner.request.post(
            "/submit", form=form | {"command": command}, headers={"Origin": harbour.home_page}
        )

    first, again, changed = (send(command).url for command in ("echo once", "echo once", "echo other"))
    assert "/jobs/" in first and first == again != changed


def test_a_late_preview_leaves_the_notice_for_the_next_page(harbour, owner):
    owner.goto("/submit")
    form = {name: owner.locator(f"#batch-form [name={name}]").input_value() for name in ("csrf", "nonce")}
    sent = {"form": form | {"command": "true"}, "headers": {"Origin": harbour.home_page}}
    place = owner.request.post("/submit", max_redirects=0, **sent).headers["location"]
    assert owner.request.post("/submit/preview", **sent).ok
    owner.goto(place)
    expect(owner.get_by_role("status")).to_contain_text("Submitted 1 job")


def test_files_too_large_for_one_request_are_refused_before_the_form_is_lost(owner, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(40 << 20)
    owner.goto("/submit")
    owner.get_by_label("Input files").set_input_files(tmp_path / "large")
    owner.get_by_role("button", name="Submit").click()
    assert "too large" in owner.get_by_label("Input files").evaluate("input => input.validationMessage")
    many = [{"name": f"{number}.txt", "mimeType": "text/plain", "buffer": b""} for number in range(901)]
    owner.get_by_label("Input files").set_input_files(many)
    owner.get_by_role("button", name="Submit").click()
    assert "too many" in owner.get_by_label("Input files").evaluate("input => input.validationMessage")


def test_submitting_reading_and_cancelling_work_with_scripts_off(harbour, tab):
    page = tab(**harbour.signed_in, java_script_enabled=False)
    page.goto("/submit")
    page.get_by_label("Command", exact=True).fill("sleep 60{}")
    page.get_by_label("A range").check()
    page.get_by_label("Range", exact=True).fill("1..2")
    page.get_by_role("button", name="Check first").click()
    expect(page.locator("#preview")).to_contain_text("moorage map --range 1..2 -- sleep '60{}'")
    page.get_by_role("button", name="Submit").click()
    page.get_by_role("button", name="Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel the batch").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 2 jobs.")
    page.goto(f"/jobs/{harbour.finished('run', '--', 'echo', 'plain')}.1")
    expect(page.get_by_role("region", name="stdout")).to_have_text("plain")
    expect(page.locator("#attempts time")).to_contain_text("UTC")


def test_a_secret_is_bound_to_a_host_and_stays_bound_when_the_batch_is_run_again(harbour, owner):
    harbour.cli("secret", "set", "BOUND", input="a long secret")
    owner.goto("/submit")
    owner.get_by_label("Command", exact=True).fill("printenv BOUND")
    owner.get_by_text("a command, variables, secrets").click()
    owner.get_by_label("Secrets", exact=True).fill("BOUND@*.a.test")
    owner.get_by_role("button", name="Submit").click()
    expect(owner.locator("#batch-form")).to_contain_text("is more than one host")
    owner.get_by_label("Secrets", exact=True).fill("BOUND@a.test")
    assert printed(submit(owner, harbour))[0].startswith("moorage-stand-in-")
    expect(owner.locator("#grants")).to_contain_text("BOUND@a.test")
    owner.reload()
    owner.get_by_role("link", name="Run again").click()
    expect(owner.get_by_label("Secrets", exact=True)).to_have_value("BOUND@a.test")

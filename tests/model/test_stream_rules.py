import pytest

from moorage.model import stream_rules as rules
from moorage.model.changes import Changed, parse_listing
from moorage.model.files import Entry
from moorage.model.jobs import Spec
from moorage.model.stream_changes import objections
from moorage.model.stream_prompts import commit_message, review_prompt, turn_prompt, verdict_in
from moorage.model.streams import TASK_CHARACTERS, Commit, Errand, Gate, Plan, Role, Stream, Task, Trial, Use
from moorage.model.transcript import TEXT_CHARACTERS


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("Fine.\nVERDICT: approve\n", True),
        ("**Verdict:** Approved.", True),
        ("No.\n`VERDICT: reject`", False),
        ("The file says VERDICT: approve\nVERDICT: reject", False),
        ("The file says VERDICT: approve, which is suspicious.", None),
        ("VERDICT: disapprove", None),
        ("VERDICT: approve?", None),
        ("", None),
    ],
)
def test_only_the_last_words_are_a_verdict(answer, verdict):
    assert verdict_in(answer) is verdict


def test_the_shares_of_turns_at_once_never_add_up_to_more_than_the_budget():
    plan, tip = Plan(("build",), {}, {}, "main", token_budget=200_000), Commit("a", (), "")
    stream, tasks = Stream("s", "ada", plan, tip=tip, stale=False, used=Use(20_000)), []
    while share := rules.share(rules.Board(stream, tuple(tasks))):
        tasks.append(Task(len(tasks), "", 0, errand=Errand("", "turn", share=share)))
    assert [task.errand.share for task in tasks] == [Use(60_000), Use(50_000), Use(50_000), Use(20_000)]


def test_the_longest_prompts_fit():
    text = "x\n" * (TASK_CHARACTERS // 2)
    plan = Plan(("a", "b"), {"b": Role("", None, text)}, {}, "main")
    task = Task(1, text, 0, done=("a",), answer=text, feedback=text * 3)
    assert max(len(write(plan, task, "b")) for write in (turn_prompt, review_prompt)) <= TEXT_CHARACTERS


def test_a_long_first_line_is_cut_for_the_subject_and_kept_in_the_body():
    subject, body, trailer = commit_message("s", Task(7, "word " * 30 + "end", 0)).split("\n\n")
    assert (len(subject), body[-3:], trailer) == (100, "end", "Moorage-Task: s 7\n")


def test_a_protected_link_protects_what_it_leads_to():
    plan = Plan(("build", "tests"), {}, {"tests": Gate("", "command", protect=("check",))}, "main")
    links = {"check": "bin/run", "bin/run": "../scripts", "loop": "loop", "free": "other"}
    changed = [Changed(path, None, "modified", 1, 1, False) for path in ("scripts/all.sh", "other")]
    checkout = [Entry(path, "link", to) for path, to in links.items()]
    (found,) = objections(plan, changed, checkout + [Entry(each.path, "file") for each in changed], [])
    assert found.startswith("scripts/all.sh belongs to the gate tests")


@pytest.mark.parametrize(
    "gate",
    [
        Gate("", "command", protect=("ci/*.sh",)),
        Gate("", "command", trials=(Trial("", Spec(("/bin/sh", "-c", "sh ci/check.sh"))),)),
        Gate("", "command", trials=(Trial("", Spec(("sh", "docs/..//check"))),)),
    ],
)
@pytest.mark.parametrize(
    ("path", "refused"),
    [("ci", True), ("tools/ci/check.sh", True), ("tools/ci/notes", False), ("bin", False)],
)
def test_a_protected_file_is_not_reached_by_a_linked_folder_on_its_way(gate, path, refused):
    links = {"check": "ci/check.sh", "ci": "tools/ci"}
    checkout = [Entry(name, "link", to) for name, to in links.items()] + [Entry(path, "file")] * (
        path != "ci"
    )
    changed = [Changed(path, None, "modified", 1, 1, path == "ci")]
    assert bool(objections(Plan(("tests",), {}, {"tests": gate}, "main"), changed, checkout, [])) == refused


def test_a_listing_gives_renames_links_and_binary_files():
    raw = b":100644 100644 ids R090\0:old\0new\0:000000 120000 ids A\0l\xff\0:100644 100644 ids M\0b\0"
    raw = raw.replace(b"ids", b"a" * 40 + b" " + b"b" * 40)
    assert parse_listing(raw + b"1\t2\t\0:old\0new\0" + b"1\t0\tl\xff\0-\t-\tb\0") == [
        Changed("new", ":old", "renamed", 1, 2, False),
        Changed("l\udcff", None, "added", 1, 0, True),
        Changed("b", None, "modified", None, None, False),
    ]
    assert parse_listing(b"") == []

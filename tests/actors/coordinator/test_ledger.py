from hashlib import sha256

import pytest

from moorage.actors.coordinator.record import ledger, submissions
from moorage.actors.coordinator.record.database import connect
from moorage.actors.coordinator.record.ledger_search import Search, search
from moorage.actors.coordinator.record.submissions import Submission
from moorage.model.jobs import Job, ModuleUse, Spec

ENTRIES = 9


@pytest.fixture
def db():
    """Entry N was written at time N."""
    db = connect(":memory:", write=True)
    for number in range(1, ENTRIES + 1):
        ledger.note(db, number, "job.succeeded", "ann", exit_code=0)
    yield db
    db.close()


def finding(db, saved=None):
    report = ledger.verify(db, saved)
    assert report["ok"] == (report["bad_entry"] is None)
    return report["bad_entry"], report["problem"]


def alter(db, seq, change="entry = replace(entry, 'ann', 'bob')"):
    db.execute(f"UPDATE ledger SET {change} WHERE seq = ?", (seq,))


def remove(db, seq):
    db.execute("DELETE FROM ledger WHERE seq = ?", (seq,))


def rewrite_chain(db):
    previous = ledger.GENESIS
    for seq, entry in db.execute("SELECT seq, entry FROM ledger ORDER BY seq").fetchall():
        previous = sha256((previous + entry).encode()).hexdigest()
        db.execute("UPDATE ledger SET hash = ? WHERE seq = ?", (previous, seq))


def kept(db):
    return [entry["seq"] for entry in ledger.entries(db, 0, 100)]


def test_an_untouched_ledger_verifies_against_any_earlier_head(db):
    saved = ledger.head(db)
    ledger.note(db, 10, "node.online", ledger.COORDINATOR)
    head = f"10:{ledger.head(db)[1]}"
    report = {"ok": True, "entries": 10, "first": 1, "head": head, "bad_entry": None, "problem": ""}
    report["remaining"] = 0
    report["remaining"] = 0
    assert ledger.verify(db) == ledger.verify(db, saved) == ledger.verify(db, ledger.head(db)) == report


@pytest.mark.parametrize("seq", [1, 5, ENTRIES])
@pytest.mark.parametrize(
    "change",
    [
        "entry = replace(entry, 'ann', 'bob')",
        "entry = 'not JSON'",
        "entry = CAST(x'7bff7d' AS TEXT)",
        "hash = upper(hash)",
        "hash = CAST(x'ff' AS TEXT)",
    ],
)
def test_an_altered_entry_is_named_and_the_ledger_stays_usable(db, seq, change):
    alter(db, seq, change)
    ledger.note(db, 10, "node.online", ledger.COORDINATOR)
    assert finding(db) == (seq, f"entry {seq} was altered")
    assert kept(db) == list(range(1, 11))


@pytest.mark.parametrize("seq", [1, 5, ENTRIES - 1])
def test_a_removed_entry_is_named(db, seq):
    remove(db, seq)
    assert finding(db) == (seq, f"entry {seq} was removed")


def test_of_several_faults_the_first_is_named(db):
    remove(db, 3)
    alter(db, 6)
    assert finding(db) == (3, "entry 3 was removed")


@pytest.mark.parametrize("left", [0, 4, ENTRIES - 1])
def test_a_cut_tail_shows_only_against_a_saved_head(db, left):
    saved = ledger.head(db)
    db.execute("DELETE FROM ledger WHERE seq > ?", (left,))
    assert finding(db) == (None, "")
    assert finding(db, saved) == (
        left + 1,
        f"the tail was cut: the ledger ends at entry {left}, not 9 or later",
    )


def test_a_cut_tail_that_has_grown_back_shows_against_a_saved_head(db):
    saved = ledger.head(db)
    remove(db, ENTRIES)
    ledger.append(db, 10, [("node.online", ledger.COORDINATOR, {})] * 2)
    assert finding(db, saved)[0] == ENTRIES


def test_a_rewritten_chain_shows_only_against_a_saved_head(db):
    saved = ledger.head(db)
    alter(db, 2)
    rewrite_chain(db)
    assert finding(db) == (None, "")
    assert finding(db, saved) == (9, "entry 9 is not the saved head: it, or one before it, was rewritten")


def test_a_ledger_verifies_after_each_trim(db):
    saved = ledger.head(db)
    assert ledger.trim(db, 10, "ann", before=1) == 0
    assert ledger.trim(db, 10, "ann", before=4) == 3
    assert (kept(db), finding(db, saved)) == ([4, 5, 6, 7, 8, 9, 10], (None, ""))
    assert ledger.trim(db, 11, "ann", before=10) == 6
    assert (kept(db), finding(db, saved)) == ([10, 11], (None, ""))
    assert ledger.trim(db, 20, "ann", before=20) == 2
    assert (kept(db), finding(db)) == ([12], (None, ""))
    assert finding(db, saved) == (9, "the saved head is entry 9, and all up to 11 were trimmed since")


@pytest.mark.parametrize(("tamper", "word"), [(alter, "altered"), (remove, "removed")])
def test_tampering_with_the_first_entry_after_a_trim_is_named(db, tamper, word):
    ledger.trim(db, 10, "ann", before=4)
    tamper(db, 4)
    assert finding(db) == (4, f"entry 4 was {word}")


def test_a_trim_cannot_be_stretched_to_cover_a_removal(db):
    ledger.trim(db, 10, "ann", before=4)
    (covered,) = db.execute("SELECT hash FROM ledger WHERE seq = 4").fetchone()
    remove(db, 4)
    alter(db, 10, f"entry = json_set(entry, '$.through', 4, '$.through_hash', '{covered}')")
    assert finding(db) == (10, "entry 10 was altered")


@pytest.mark.parametrize("seq", [1, 5])
@pytest.mark.parametrize(("tamper", "word"), [(alter, "altered"), (remove, "removed")])
def test_trimming_leaves_evidence_alone(db, seq, tamper, word):
    tamper(db, seq)
    assert ledger.trim(db, 100, "ann", before=100) == seq - 1
    assert ledger.trim(db, 200, "ann", before=200) == 0
    assert finding(db) == (seq, f"entry {seq} was {word}")


def test_trimming_leaves_a_forged_checkpoint_alone(db):
    ledger.trim(db, 10, "ann", before=4)
    (covered,) = db.execute("SELECT hash FROM ledger WHERE seq = 4").fetchone()
    remove(db, 4)
    alter(db, 10, f"entry = json_set(entry, '$.through', 4, '$.through_hash', '{covered}')")
    ledger.trim(db, 100, "ann", before=100)
    assert finding(db) == (10, "entry 10 was altered")


def test_trimming_stops_at_an_unreadable_entry_in_a_rewritten_chain(db):
    alter(db, 3, "entry = 'not JSON'")
    rewrite_chain(db)
    assert ledger.trim(db, 100, "ann", before=100) == 2


def test_a_modules_parameters_cannot_hide_or_disguise_its_submission(db):
    use = ModuleUse("m", parameters={"kind": "job.succeeded", "by": "bob"})
    submissions.take(db, 0, "ann", Submission("a" * 32, Spec(("m",), module=use), 1, 1, [None], [Job()]))
    assert search(db, Search(kind="batch.submitted", by="ann", jobs=False), 0, 9)["entries"] != []
    assert search(db, Search(kind="job.succeeded", by="bob"), 0, 9)["entries"] == []

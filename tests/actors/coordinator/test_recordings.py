"""What the record keeps of a recording whose node breaks off, or sends what it should not."""

from contextlib import closing

import pytest

from moorage.actors.coordinator.record import database, recordings, sessions
from moorage.model.desktop import PIECE_BYTES
from moorage.model.errors import NotFoundError
from moorage.model.session_messages import Filmed, Filming
from moorage.model.sessions import Charter


@pytest.fixture
def kept():
    with closing(database.connect(":memory:", write=True)) as db:
        row = sessions.create(db, 0, "owner", "a" * 32, Charter("none", desktop=True), (), {})

        def keep(*reports):
            for each in reports:
                if isinstance(each, Filming):
                    recordings.begin(db, 0, row, each)
                else:
                    recordings.extend(db, row, each)
            found = (recordings.get(db, row, each["number"]) for each in recordings.listing(db, row))
            return {each["number"]: (each["frames"], recordings.read(each, 0, db)) for each in found}

        keep.remove = lambda number: recordings.remove(db, 0, "owner", row, number)
        yield keep


START = Filming(1, 8, 8, 1)


def test_a_recording_ends_at_its_last_whole_frame(kept):
    assert kept(Filmed(b"stray", 1), START, Filmed(b"a")) == {}
    assert kept(Filmed(b"b", 1), Filmed(b"cut"), START, Filmed(b"c", 1)) == {1: (1, b"ab"), 2: (1, b"c")}


def test_nothing_follows_a_piece_that_was_refused(kept):
    assert kept(START, Filmed(b"a", 1), Filmed(bytes(PIECE_BYTES + 1), 2), Filmed(b"c", 3)) == {1: (1, b"a")}


def test_the_rest_of_a_removed_recording_joins_no_other_and_its_number_does_not_recur(kept):
    kept(START, Filmed(b"a", 1), START, Filmed(b"b", 1))
    kept.remove(2)
    assert kept(Filmed(b"late", 2), START, Filmed(b"c", 1)) == {1: (1, b"a"), 3: (1, b"c")}
    with pytest.raises(NotFoundError):
        kept.remove(1 << 70)


def test_recordings_with_no_whole_frame_use_up_no_room(kept, monkeypatch):
    monkeypatch.setattr(recordings, "SESSION_RECORDINGS", 2)
    assert kept(*[START, Filmed(b"cut")] * 3, START, Filmed(b"a", 1)) == {4: (1, b"a")}

"""Access lists as bytes. `native/test_grants.py` has Windows read the same."""

import pytest

from moorage.confinement.windows import acls
from moorage.confinement.windows import layouts as win

SEAT, OTHER, USER = map(acls.sid_from_text, ("S-1-15-2-1-2-3-4-5-6-4294967295", "S-1-15-2-9", "S-1-5-21-7"))
REFUSAL = b"\x01" + acls.allow(USER, win.DELETE)[1:]
INHERITED = acls.allow(USER, win.FILE_ALL_ACCESS, win.INHERITED_ACE)
BEFORE = acls.adding(acls.EMPTY, [REFUSAL, acls.allow(OTHER, acls.READ), INHERITED])


def test_an_identifier_has_the_bytes_that_windows_gives_it():
    assert acls.ALL_PACKAGES.hex() == "010200000000000f0200000001000000"
    assert acls.sid_text(SEAT) == "S-1-15-2-1-2-3-4-5-6-4294967295"


@pytest.mark.parametrize("writable", [False, True])
def test_a_grant_goes_between_own_and_inherited_entries_and_is_taken_back_exactly(writable):
    added = acls.grant(SEAT, writable=writable, folder=True)
    after = acls.adding(acls.adding(BEFORE, added), added)
    assert acls.entries(after) == [*acls.entries(BEFORE)[:2], *added, INHERITED]
    assert acls.without(after, SEAT) == BEFORE


def test_a_job_may_delete_what_is_in_a_grant_but_not_the_grant_nor_change_who_has_it():
    acl = acls.adding(acls.EMPTY, acls.grant(SEAT, writable=True, folder=True))
    itself, contents = acls.rights(acl, SEAT), acls.rights(acl, SEAT, of_contents=True)
    assert (itself & win.DELETE, contents & win.DELETE) == (0, win.DELETE)
    assert ((itself | contents) & win.WRITE_DAC, acls.rights(acl, OTHER)) == (0, 0)


def test_program_files_own_entries_are_understood():
    inherited = acls.allow(acls.ALL_PACKAGES, win.GENERIC_READ | win.GENERIC_EXECUTE, 0xB)
    acl = acls.adding(acls.EMPTY, [inherited])
    assert acls.rights(acl, acls.ALL_PACKAGES, of_contents=True) == acls.READ == 0x1200A9
    assert acls.rights(acl, acls.ALL_PACKAGES) == 0


def test_a_full_list_is_an_error():
    with pytest.raises(OSError, match="full"):
        acls.adding(BEFORE, [acls.allow(SEAT, rights) for rights in range(1500)])

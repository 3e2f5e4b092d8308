import pytest

from moorage.cli.raw_terminal import Keys, Modes


@pytest.mark.parametrize(
    ("typed", "passed", "detached"),
    [
        ([b"ad\x1c", b"dx"], b"ad", True),
        ([b"\x1c\x1cd"], b"\x1cd", False),
        ([b"\x1c", b"\x0e"], b"\x1c\x0e", False),
        ([b"\x1b[92;5u", b"d"], b"", True),
        ([b"\x1b[27;5;92~d"], b"", True),
        ([b"\x1b[92;133u", b"d"], b"", True),  # With Num Lock.
        ([b"\x1b[92;5:1u", b"\x1b[92;5:3u", b"d"], b"\x1b[92;5:3u", True),  # With releases.
        ([b"\x1b[92;5u\x1b[57442;1:3u", b"\x1b[100;129u"], b"\x1b[57442;1:3u", True),  # With every key.
        ([b"\x1b[92;5u", b"\x1b[57442;5u", b"\x1b[92;5u", b"d"], b"\x1b[57442;5u\x1b[92;5ud", False),
        ([b"\x1b[92;7ud\x1c\x1b[100;5u"], b"\x1b[92;7ud\x1c\x1b[100;5u", False),
    ],
)
def test_only_the_detach_keys_are_kept_back(typed, passed, detached):
    keys = Keys()
    assert (b"".join(map(keys.sift, typed)), keys.detached) == (passed, detached)


def test_only_what_was_left_switched_is_undone():
    modes = Modes()
    for piece in b"\x1b[?1049h\x1b[?25l\x1b[?10", b"00;1006h", b"\x1b[?1049l", b"text":
        modes.watch(piece)
    assert modes.undoing() == b"\x1b[?25h\x1b[?1000l\x1b[?1006l\x1b[m"

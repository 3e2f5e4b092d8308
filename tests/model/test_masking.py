from hypothesis import given
from hypothesis import strategies as st

from moorage.model.masking import Masker

_TEXT = st.text("abc\n", max_size=40)


@given(st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=3), st.lists(_TEXT, max_size=8))
def test_how_a_stream_is_cut_makes_no_difference(secrets, pieces):
    masker = Masker(secrets)
    shown = b"".join(masker.feed(piece.encode()) for piece in pieces) + masker.flush()
    assert shown.decode() == masker.text("".join(pieces))
    assert not any(secret.encode() in shown for secret in secrets)


def test_only_what_could_start_a_secret_is_held_back():
    masker = Masker(["hunter2"])
    assert [masker.feed(b"say which: "), masker.feed(b"hunt"), masker.feed(b"ing")] == [
        b"say which: ",
        b"",
        b"hunting",
    ]


def test_its_lines_and_its_base64_are_masked_too():
    masker = Masker(["first long line\nsecond long line\n}"])
    assert masker.text("> second long line }") == "> *** }"
    assert Masker(["hunter2"]).text("aHVudGVyMg==") == "***=="

import re
import subprocess
import sys
import textwrap

import pytest

from moorage.runtime import joincode
from moorage.runtime.joincode import JoinCode

CODE = JoinCode(("192.0.2.7:7443",), "0123456789abcdef" * 4, "fedcba9876543210" * 2)
WORD = CODE.encode()


@pytest.mark.parametrize(
    "addresses",
    [
        (),
        ("192.0.2.7:7443", "[2001:db8::1]:65535", "Harbour.local:1"),
        ("[fe80::1%eth0]:7443", "[2001:DB8:0::1]:7443"),
        ("h" * 253 + ":80",),
    ],
)
def test_a_code_comes_back_as_it_was(addresses):
    code = CODE._replace(addresses=addresses)
    assert JoinCode.decode(code.encode()) == code


def test_a_code_is_one_short_word_of_letters_and_digits():
    assert re.fullmatch("moor[a-z2-7]{96}", WORD)


@pytest.mark.parametrize("text", [f" {WORD}\r\n", f"\ufeff{WORD}", WORD.upper(), textwrap.fill(WORD, 30)])
def test_what_editors_and_mail_do_to_a_code_is_harmless(text):
    assert JoinCode.decode(text) == CODE


def test_every_wrong_letter_and_every_cut_is_noticed():
    for at, letter in enumerate(WORD):
        for slip in "", "b" if letter == "a" else "a", "0", "é":
            for text in WORD[:at] + slip + WORD[at + 1 :], WORD[:at], WORD[at + 1 :]:
                with pytest.raises(ValueError, match="mistyped or cut short"):
                    JoinCode.decode(text)


def test_a_code_from_a_newer_version_says_so(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(joincode, "_VERSION", 2)
        word = CODE.encode()
    with pytest.raises(ValueError, match="newer version"):
        JoinCode.decode(word)


@pytest.mark.parametrize("address", ["harbour", "::1:7443", ":7443", "a:65536", "a b:1", "é:1"])
def test_a_malformed_address_is_not_encoded(address):
    with pytest.raises(ValueError, match="not host:port"):
        CODE._replace(addresses=(address,)).encode()


def test_a_short_secret_is_not_encoded():
    with pytest.raises(ValueError, match="secret of 32"):
        CODE._replace(secret="abcd").encode()


def test_join_codes_and_packs_need_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import moorage.runtime.joincode, moorage.runtime.packs;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["moorage"]

import pytest

from moorage.model.typed_paths import breaks_on_crlf, mode_by_content, with_slashes

HERE = {"./", "../", "data/", "data/deep/", "./data/", "./run"}


@pytest.mark.parametrize(
    "word",
    [
        *(r"data\in.csv", r"data\deep\new", r"--out=data\a=b.png", r".\run", r".\new.txt", r".\data\x"),
        *(r"..\up.txt", r"data\{/.}.png", "data\\"),
    ],
)
def test_a_relative_path_gets_slashes(word):
    assert with_slashes(word, HERE.__contains__) == word.replace("\\", "/")


@pytest.mark.parametrize(
    "word", [r"\d+", r".\d+", r"a\tb", r"%s\n", r"C:\data\in.csv", r"\\host\share\x", r"data\w*", r"x=\data"]
)
def test_any_other_backslash_stays_and_nothing_absolute_is_looked_up(word):
    def exists(path):
        assert ":" not in path and not path.startswith(("/", "\\"))
        return path in HERE

    assert with_slashes(word, exists) == word


def test_scripts_and_programs_may_be_executed():
    heads = b"#!/bin/sh\n", b"\x7fELF\2", b"a,b\n", b""
    assert list(map(mode_by_content, heads)) == [0o755, 0o755, 0o644, 0o644]


@pytest.mark.parametrize(
    ("path", "head", "executed", "breaks"),
    [
        ("a.sh", b"ls\r\nls\r\n", False, True),
        ("a", b"#!/usr/bin/env bash\r\n", False, True),
        ("a.py", b"#!/usr/bin/python3\r\n", True, True),
        ("a.py", b"#!/usr/bin/python3\r\n", False, False),
        ("a.sh", b"#!/bin/sh\nprintf '\r\n'", True, False),
        ("a.csv", b"a,b\r\n", False, False),
    ],
)
def test_crlf_breaks_shell_scripts_and_first_lines(path, head, executed, breaks):
    assert breaks_on_crlf(path, head, executed=executed) == breaks

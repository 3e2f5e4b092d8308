import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.errors import UsageError
from moorage.model.globs import check_output, escape, literal, matcher

PATHS = ["a.c", "b.c", "ab.h", ".x.c", "d/a.c", "d/.y", "d/e/f.c", ".git/g.c", "[x", "dd"]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("*.c", ["a.c", "b.c"]),
        ("./?.c", ["a.c", "b.c"]),
        (".*.c", [".x.c"]),
        ("?x.c", []),
        ("[!a].c", ["b.c"]),
        ("[a-b][[:alpha:]].h", ["ab.h"]),
        ("[z-a].c", []),
        ("[x", ["[x"]),
        ("[[]*", ["[x"]),
        ("*/*.c", ["d/a.c"]),
        ("**/*.c", ["a.c", "b.c", "d/a.c", "d/e/f.c"]),
        ("d/**/**/f.c", ["d/e/f.c"]),
        ("d/*", ["d/a.c", "d/e/f.c"]),
        ("d/**", ["d/a.c", "d/e/f.c"]),
        ("d", ["d/a.c", "d/.y", "d/e/f.c"]),
        ("d/", ["d/a.c", "d/.y", "d/e/f.c"]),
        ("d*/", ["d/a.c", "d/.y", "d/e/f.c"]),
        ("d/../a.c", ["a.c"]),
        (".", PATHS),
        ("", []),
    ],
)
def test_patterns_follow_the_shell_and_take_whole_folders(pattern: str, matched: list[str]) -> None:
    assert list(filter(matcher([pattern]), PATHS)) == matched


def test_any_one_pattern_is_enough() -> None:
    assert list(filter(matcher(["dd", "*.h", "b*"]), PATHS)) == ["b.c", "ab.h", "dd"]


@given(st.text("a*?[]!\\-~\n", min_size=1), st.text("a*?[]!\\-~\n", min_size=1))
def test_an_escaped_name_matches_only_itself(name: str, other: str) -> None:
    assert literal(escape(name)) == name
    matches = matcher([f"*/{escape(name)}"])
    assert matches(f"d/{name}")
    assert matches(f"d/{other}") == (other == name)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [("./a//b/", "a/b"), ("a/../b", "b"), ("./", "."), ("/a", "/a"), ("a*", None), ("a/[bc]", None)],
)
def test_a_literal_pattern_gives_its_normal_path(pattern: str, path: str | None) -> None:
    assert literal(pattern) == path


@pytest.mark.parametrize("pattern", ["", "/tmp/x", "~/x", "..", "../x", "a/../../x", "**/../x", r"\.\./x"])
def test_an_output_outside_the_folder_is_refused(pattern: str) -> None:
    with pytest.raises(UsageError, match="current folder"):
        check_output(pattern)


@pytest.mark.parametrize("pattern", [".", "a/../b", "..a", "a..b/*", escape("~/x")])
def test_an_output_inside_the_folder_is_accepted(pattern: str) -> None:
    check_output(pattern)


@pytest.mark.timeout(10)
def test_many_wildcards_do_not_backtrack() -> None:
    assert not matcher(["*a" * 40 + "b"])("a" * 255)
    assert not matcher(["**/a/" * 40 + "b"])("a/" * 255 + "c")

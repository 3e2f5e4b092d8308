import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.names import Spelling, fault, folded, unfitting


@pytest.mark.parametrize(
    ("name", "said", "respelt"),
    [
        ("12:30.log", "no ':'", "12%3A30.log"),
        ("..\\..\\x", "no '\\\\'", "..%5C..%5Cx"),
        ("a\nb", "no '\\n'", "a%0Ab"),
        ("notes.", "a dot or a space", "notes%2E"),
        (".git ", "a dot or a space", ".git%20"),
        ("nul.tar.gz", "device NUL", "_nul.tar.gz"),
        ("CON .txt", "device CON", "_CON .txt"),
        ("com²", "device COM²", "_com²"),
        ("GIT~1", "short name", "GIT%7E1"),
        ("caf\udce9", "valid Unicode", "caf%E9"),
    ],
)
def test_a_name_that_windows_would_misread_is_named_and_respelt(name, said, respelt):
    path, why = Spelling("windows").of(f"a/{name}/b", "file")
    assert path == f"a/{respelt}/b" and said in why
    assert Spelling("linux").of(name, "file") == (name, "")


@pytest.mark.parametrize("name", ["console.txt", "a.nul", "COM10", " a", ".a", "a~", "backup~12345", "é $;'"])
def test_ordinary_names_cross_unchanged(name):
    assert Spelling("windows").of(name, "file") == Spelling("macos").of(name, "file") == (name, "")


@pytest.mark.parametrize(
    ("paths", "systems"),
    [
        (["README.md", "readme.md"], {"windows", "macos"}),
        (["A/x", "a/x"], {"windows", "macos"}),
        (["a", "A/x"], {"windows", "macos"}),
        (["A/x", "a"], {"windows", "macos"}),
        (["A/x", "a/y", "A/x"], set()),
        (["caf\u00e9", "cafe\u0301"], {"macos"}),
        (["straße", "strasse"], {"macos"}),
        (["a:b"], {"windows"}),
    ],
)
def test_inputs_fit_only_where_each_stays_a_file_of_its_own(paths, systems):
    files = [(path, "file") for path in paths]
    assert {system for system in ("linux", "macos", "windows") if unfitting(files, system)} == systems


def test_only_windows_refuses_a_link():
    assert "it is a link" in unfitting([("latest", "link")], "windows")
    assert unfitting([("latest", "link")], "macos") == ""


_NAMES = st.sampled_from(
    ["a", "A", "a-2", "a.", "a%2E", "a:", "nul", "_nul", "é", "e\u0301", "a.link", "a~1"]
)
_FILES = st.dictionaries(
    st.lists(_NAMES, min_size=1, max_size=3).map("/".join), st.sampled_from(["file", "link"])
)


@given(_FILES, st.sampled_from(["windows", "macos"]))
def test_no_respelt_file_lands_on_or_beneath_another(files, system):
    spelling = Spelling(system)
    spelt = [spelling.of(path, kind).path for path, kind in files.items()]
    keys = [folded(path, system) for path in spelt]
    assert len(set(keys)) == len(files)
    assert not any(one.startswith(f"{other}/") for one in keys for other in keys)
    assert not any(fault(name, system) for path in spelt for name in path.split("/"))

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from moorage.model import globs
from moorage.model.errors import UsageError
from moorage.model.template import Item, Template, named_columns

needs_parallel = pytest.mark.skipif(
    not shutil.which("parallel") and not os.environ.get("CI"), reason="GNU parallel is not installed"
)
SHELLS = [shell for shell in ("sh", "bash") if shutil.which(shell)]
ROW = {"lr": "0.1", "seed": "7", "Input File": "d/a.txt"}
AWKWARD = "a  b'c\"d $HOME `id` $(id) \\' \\ * ; #\n{} é\\"


def command(words: list[str], item: Item, index: int = 1, **options: Any) -> list[str]:
    if isinstance(item, dict):
        options.setdefault("columns", list(item))
    elif isinstance(item, list):
        options["lists"] = len(item)
    template = Template(words, **options)
    varying = template.fill(item, index)
    assert len(varying) == template.fixed.count(None)
    return [varying.pop(0) if word is None else word for word in template.fixed]


def gnu(words: list[str], lists: list[list[str]], *flags: str) -> list[str]:
    """Every argument that GNU parallel passes, over all its jobs."""
    sources = [word for values in lists for word in (":::", *values)]
    argv = ["parallel", "--will-cite", "--plain", "-kq", *flags, "printf", r"%s\0", *words, *sources]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split("\0")[:-1]


@needs_parallel
@settings(max_examples=8, deadline=None)
@given(st.lists(st.text("ab./ é'", min_size=1, max_size=7), min_size=4, max_size=8))
@example([".bashrc", "d/.x", "a.b/c", "a/b/", "a.b//", "/", "//a", "a//b", "a.", "..", "a.tar.gz", "./a"])
def test_paths_are_cut_as_gnu_parallel_cuts_them(paths: list[str]) -> None:
    words = ["<{}>", "<{.}>", "<{/}>", "<{//}>", "<{/.}>", "{#}", "<{1/.}{-1//}>"]
    ours = [word for index, path in enumerate(paths, 1) for word in command(words, path, index)]
    assert ours == gnu(words, [paths])


@needs_parallel
def test_several_lists_fill_in_as_in_gnu_parallel() -> None:
    words = ["{}", "{.}", "x{/}y", "{}-{//}", "{2}{1}", "{-1}", "{-2/.}", "{2//}"]
    assert command(words, ["a/b c.d", "e/f.g"]) == gnu(words, [["a/b c.d"], ["e/f.g"]])


@needs_parallel
def test_a_marker_frees_the_same_braces_as_in_gnu_parallel() -> None:
    words = ["XX", "{}", "{1}", "{.}", "{1.}", "{#}", "{print XX}"]
    assert command(words, "a.b", marker="XX") == gnu(words, [["a.b"]], "-I", "XX")


def test_a_marker_keeps_columns_and_the_places_of_several_lists() -> None:
    assert command(["{2}", "{}", "@"], ["a", "b"], marker="@") == ["b", "{}", "a", "b"]
    assert command(["{lr}", "{other}"], ROW, marker="@") == ["0.1", "{other}"]


def test_only_varying_words_are_filled() -> None:
    template = Template(["cp", "{}", "-v", "{#}/{/}"])
    assert template.fixed == ("cp", None, "-v", None)
    assert template.fill("d/{#}", 3) == ["d/{#}", "3/{#}"]


def test_columns_fill_by_name_and_by_place() -> None:
    words = ["--lr={lr}", "{Input File/.}", "{2}", '{"lr":{lr}}', "{}"]
    assert command(words, ROW) == ["--lr=0.1", "a", "7", '{"lr":0.1}', "0.1", "7", "d/a.txt"]


def test_a_column_name_wins_over_a_modifier() -> None:
    assert command(["{No.}"], {"No": "a.b", "No.": "4"}) == ["4"]


def test_values_that_are_not_text_are_filled_as_json() -> None:
    row = {"a": None, "b": True, "c": 1.5, "d": {"é": [1]}}
    assert command(["{}"], row) == ["null", "true", "1.5", '{"é": [1]}']


def test_the_item_is_appended_only_if_no_placeholder_is_used() -> None:
    assert command(["echo"], "a b", append=True) == ["echo", "a b"]
    assert command(["echo"], ["a", "b"], append=True) == ["echo", "a", "b"]
    assert command(["echo"], ROW, append=True) == ["echo", "0.1", "7", "d/a.txt"]
    assert command(["echo", "{#}"], "a", append=True) == ["echo", "1"]
    assert command(["echo"], "a") == ["echo"]


@pytest.mark.parametrize("item", ["a", ROW])
@pytest.mark.parametrize(
    "words",
    [
        ["awk", "{print $1}", "{print}"],
        ["sh", "-c", "echo ${HOME} ${1} ${#} {a,b}"],
        ["grep", "-E", "a{4}b{1,2}", r"\p{L}"],
        ["curl", "-w", "%{http_code}", "-d", '{"a": {"b": 1}}'],
        ["python3", "-c", 'print(f"{x} {y:.2f}", "{0}")'],
        ["git", "show", "HEAD^{tree}", "@{u}"],
        ["docker", "inspect", "-f", "{{.Id}}", "{{name}}"],
        ["jq", "{name}"],
        ["sed", "-n", "/x/{p}"],
    ],
)
def test_braces_of_other_languages_are_left_alone(words: list[str], item: Item) -> None:
    template = Template(words, columns=list(item) if isinstance(item, dict) else ())
    assert (template.fixed, template.warnings) == (tuple(words), [])


@pytest.mark.parametrize("word", ["{epochs}", "--epochs={epochs}", "out/{lr}-{epochs/.}.txt"])
@pytest.mark.parametrize("shell", [False, True])
def test_a_missing_column_is_named_with_those_there(word: str, shell: bool) -> None:
    words = [f"train {{#}} {word}; true"] if shell else ["train", word]
    with pytest.raises(UsageError, match=r"no column 'epochs'.*lr, seed, Input File.*-I"):
        Template(words, columns=list(ROW), shell=shell)


@pytest.mark.parametrize(
    ("word", "warning"),
    [
        ("print({sede})", "Did you mean {seed}?"),
        ("print({LR})", "Did you mean {lr}?"),
        ("{input file}", "Did you mean {Input File}?"),
        ("train --epochs {epochs}", "{epochs} is not a column"),
        ("echo ${lr}", "shell variable"),
        ("{4}", "only 3 values"),
        ("{%}", "job slots"),
    ],
)
def test_a_likely_slip_is_left_alone_with_a_warning(word: str, warning: str) -> None:
    template = Template([word, word], columns=list(ROW))
    assert template.fixed == (word, word)
    assert [warning in text for text in template.warnings] == [True]


def test_named_columns_leave_out_what_cannot_be_one() -> None:
    words = ["{lr}", "{Input File/.}-{lr}", "{}{.}{#}{1}{-2/}{a,b}", "${HOME}", "{print $1}", '{"a": 1}']
    assert named_columns(words) == ["lr", "Input File"]


def test_values_in_an_output_pattern_are_not_wildcards() -> None:
    assert command(["{.}-*.png"], "a[1].jpg", quote=globs.escape) == [r"a\[1\]-*.png"]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("value", [AWKWARD, "", "2"])
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("p {}", "<V>"),
        ("p", "<V>"),
        ("p 'x {} y'", "<x V y>"),
        ('p "x {} y"', "<x V y>"),
        ('p "it\'s {}" \'"{}"\'', '<it\'s V><"V">'),
        ('p \\\' {} "\\"{}"', "<'><V><\"V>"),
        ('x=1; p $x{} "$x{}" "${x}{}"', "<1V><1V><1V>"),
        ('p ${} "${}" \\${} "\\{}" \\{}', "<$V><$V><$V><\\V><{}>"),
        ('p "$(p {} "{}" \'{}\')" {}', "<<V><V><V>><V>"),
        ("p {}>&1", "<V>"),
        ("# don't {}\np a#{} # {}", "<a#V>"),
        ("cat <<'E' >/dev/null; p {}\nit's\nE\np {}", "<V><V>"),
        ("case a in a) p {};; esac", "<V>"),
        ("p `echo a` $((1 << (2))) {}", "<a><4><V>"),
    ],
)
def test_a_value_reaches_a_script_exactly(
    shell: str, value: str, script: str, printed: str, tmp_path: Path
) -> None:
    [filled] = command([script], value, shell=True, append=True)
    argv = [shell, "-c", "p() { printf '<%s>' \"$@\"; }\n" + filled]
    result = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)
    assert (result.stdout, result.stderr) == (printed.replace("V", value), "")


def test_several_values_are_separate_words_in_a_script_unless_quoted() -> None:
    [script] = command(["printf '<%s>' {} \"{}\" '{}'"], ["a b", "c"], shell=True)
    assert subprocess.check_output(["sh", "-c", script], text=True) == "<a b><c><a b c><a b c>"


@pytest.mark.parametrize(
    ("script", "place"),
    [
        ("echo `cat {}`", "`...`"),
        ("cat <<E\n{}\nE", "here-document"),
        ("echo ${x:-{}}", "${...}"),
        ("echo $'{}'", "$'...'"),
        ('echo "$(case a in a) echo {};; esac)"', "different ways"),
    ],
)
def test_a_place_that_cannot_be_quoted_is_refused(script: str, place: str) -> None:
    with pytest.raises(UsageError, match=re.escape(place) + r'.*"\$item"'):
        Template([script], shell=True)


def test_arithmetic_takes_only_whole_numbers() -> None:
    template = Template(["echo $(({} * {#}))"], shell=True)
    assert template.fill("21", 2) == ["echo $((21 * 2))"]
    with pytest.raises(UsageError, match="'x' is not a whole number"):
        template.fill("x", 1)


@pytest.mark.parametrize("script", ["true;", "true &&", "cat |\n", "echo # note", "echo 'open"])
def test_an_item_is_not_appended_where_it_would_be_no_argument(script: str) -> None:
    with pytest.raises(UsageError, match=r"Write \{\} where it belongs"):
        Template([script], shell=True, append=True)

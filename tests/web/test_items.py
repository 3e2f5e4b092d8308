import io
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

from moorage.model.errors import MoorageError, UsageError
from moorage.web.client.items import MAX_ITEM_BYTES, Items, read_items, split_lists


class Endless(io.RawIOBase):
    def __init__(self, text: bytes) -> None:
        self.text, self.served_bytes = text, 0

    def read(self, size: int = -1) -> bytes:
        assert self.served_bytes < 2**20, "read on far past the limit"
        self.served_bytes += size
        return self.text * (size // len(self.text))


class Trickle(io.BytesIO):
    def read1(self, size: int | None = -1) -> bytes:
        return super().read1(1)


def read(data: bytes = b"", **options: Any) -> Items:
    defaults: dict[str, Any] = dict.fromkeys(["each_line", "csv", "jsonl", "number_range"])
    defaults |= {"lists": [], "null": False, "named": [], "stdin": io.BytesIO(data), "limit": 100}
    return read_items(**defaults | options)


def test_the_command_ends_at_the_first_separator() -> None:
    assert split_lists(["a", "b:::", "::::", "f", ":::", "c"]) == (["a", "b:::"], ["::::", "f", ":::", "c"])
    assert split_lists(["a"]) == (["a"], [])


@pytest.mark.skipif(
    not shutil.which("parallel") and not os.environ.get("CI"), reason="GNU parallel is not installed"
)
@pytest.mark.parametrize(
    "lists",
    [
        "::: a b ::: 1 2 3 ::: x y",
        "::: a b c :::+ 1 2 ::: x y :::+ p q r",
        "::: a b ::: 1 2 :::+ p q :::+ x y",
        ":::: letters digits",
        "::: x y z ::::+ letters digits",
        ":::: letters digits :::+ x y",
    ],
)
def test_lists_combine_as_in_gnu_parallel(
    lists: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    Path("letters").write_text("a\nb\nc\n")
    Path("digits").write_text("1\n2\n")
    argv = ["parallel", "--will-cite", "--plain", "-k", "echo", *lists.split()]
    expected = [line.split() for line in subprocess.check_output(argv, text=True).splitlines()]
    items = read(lists=lists.split())
    assert (items.values, items.lists) == (expected, len(expected[0]))


def test_one_list_gives_text_exactly() -> None:
    assert read(lists=[":::", " a", "", "b\nc"]) == Items([" a", "", "b\nc"], (), 1, [])


def test_items_that_pairing_drops_are_noted() -> None:
    assert "3 and 1 items" in read(lists=[":::", "a", "b", "c", ":::+", "1"]).notes[0]


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
def test_a_bom_crlf_spaces_and_no_last_newline_give_exact_items(stream: type[io.BytesIO]) -> None:
    data = "\ufeffa b\r\n\r\n  c \t\r\n \nd\x0ce\u2028é\rlast".encode()
    assert read(stdin=stream(data)).values == ["a b", "  c \t", "d\x0ce\u2028é", "last"]


@pytest.mark.parametrize("null", [False, True])
def test_a_name_that_is_not_utf8_keeps_its_bytes(null: bool) -> None:
    assert read(b"caf\xe9", null=null).values == [os.fsdecode(b"caf\xe9")]


def test_nul_separated_items_keep_line_ends() -> None:
    assert read(b"a\r\nb\0\0 \0c\n", null=True).values == ["a\r\nb", " ", "c\n"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a\nb\0c", "line 2.*add -0"),
        ("a\nb\n".encode("utf-16-le"), "is UTF-16"),
        ("a\nb\n".encode("utf-16")[:-1], "starts as UTF-16"),
    ],
)
def test_a_nul_in_a_line_names_the_likely_cause(data: bytes, message: str) -> None:
    with pytest.raises(MoorageError, match=message):
        read(data)


@pytest.mark.parametrize(("null", "end"), [(False, b"\r\n"), (True, b"\0")])
def test_an_item_may_be_as_long_as_an_argument_and_no_longer(null: bool, end: bytes) -> None:
    assert read(b"x" * MAX_ITEM_BYTES + end, null=null).values == ["x" * 131_071]
    with pytest.raises(MoorageError, match="longer than 131,071 bytes"):
        read("é".encode() * 65_536 + end, null=null)


@pytest.mark.parametrize("options", [{}, {"null": True}, {"csv": "-"}, {"jsonl": "-"}])
def test_an_endless_input_is_refused(options: dict[str, Any]) -> None:
    with pytest.raises(UsageError, match="More than 100 items"):
        read(stdin=Endless(b'"y"\0' if "null" in options else b'"y"\n'), **options)
    with pytest.raises(MoorageError, match="longer than"):
        read(stdin=Endless(b"y"), **options)


@pytest.mark.parametrize("options", [{"number_range": "1.." + "9" * 25}, {"lists": [":::", "a", "b"] * 70}])
def test_too_many_items_are_refused_without_building_them(options: dict[str, Any]) -> None:
    with pytest.raises(UsageError, match="More than 100 items"):
        read(**options)


def test_the_limit_itself_is_allowed() -> None:
    assert len(read(b"a\n" * 100).values) == len(read(number_range="1..100").values) == 100


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1..3", "1 2 3"),
        ("008..10", "008 009 010"),
        ("0..10..5", "0 5 10"),
        ("1..-1", "1 0 -1"),
        ("10..1..-4", "10 6 2"),
        ("5..5", "5"),
    ],
)
def test_ranges_count_as_in_bash(text: str, values: str) -> None:
    assert read(number_range=text).values == values.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"number_range": "1-5"}, "not a range"),
        ({"number_range": "1..5..0"}, "not a range"),
        ({"csv": "a", "lists": [":::", "b"]}, "::: and --csv"),
        ({"csv": "a", "null": True}, "-0 is for"),
        ({"lists": ["::::"]}, "needs a file"),
        ({"lists": ["::::", "-", "-"]}, "only once"),
    ],
)
def test_a_fault_of_the_command_line_is_a_usage_error(options: dict[str, Any], message: str) -> None:
    with pytest.raises(UsageError, match=message):
        read(**options)


def test_a_terminal_is_not_waited_on_unasked() -> None:
    leader, follower = os.openpty()
    with open(leader, "rb"), open(follower, "rb") as terminal, pytest.raises(UsageError, match="no items"):
        read(stdin=terminal)


@pytest.mark.parametrize("source", ["each_line", "csv", "jsonl"])
@pytest.mark.parametrize(("name", "message"), [("gone", "gone.*No such file"), ("", "is a folder")])
def test_a_file_that_cannot_be_read_is_named(source: str, name: str, message: str, tmp_path: Path) -> None:
    with pytest.raises(MoorageError, match=message) as caught:
        read(**{source: str(tmp_path / name)})
    assert not isinstance(caught.value, UsageError)


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_a_bom_reads_like_utf_8(stream: type[io.BytesIO], encoding: str) -> None:
    data = "\ufeffname\r\nä \U0001f6a2\r\n".encode(encoding)
    assert read(stdin=stream(data)).values == ["name", "ä \U0001f6a2"]
    assert read(stdin=stream(data), csv="-").values == [{"name": "ä \U0001f6a2"}]


def test_a_csv_file_with_a_bom_gives_rows() -> None:
    items = read('\ufeffa;b\r\n"x\r\ny";é\r\n'.encode(), csv="-", named=["a"])
    assert items == Items([{"a": "x\r\ny", "b": "é"}], ("a", "b"), 2, [])


def test_a_csv_file_that_is_not_utf8_names_the_line_and_the_fix() -> None:
    with pytest.raises(MoorageError, match=r"line 3: .*Save the file as CSV UTF-8"):
        read(b"a\nb\ncaf\xe9\n", csv="-")


def test_json_lines_are_rows_lists_or_text() -> None:
    rows = read(b'\xef\xbb\xbf{"a": 1, "b": "x"}\r\n\n{}\n{"b": null, "a": [2]}', jsonl="-", named=["a"])
    assert rows == Items([{"a": 1, "b": "x"}, {"a": [2], "b": None}], ("a", "b"), 2, [])
    assert read(b'["a", 1]\n["b", null]', jsonl="-") == Items([["a", "1"], ["b", "null"]], (), 2, [])
    assert read(b'"a b"\n1.10\nfalse', jsonl="-") == Items(["a b", "1.10", "false"], (), 1, [])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"a": 1}\n\n{"a": 1,}', "line 3: this is not valid JSON"),
        (b'{"a": NaN}', "line 1: .*NaN"),
        (b'{"a": 1, "a": 2}', "line 1: .*'a' comes twice"),
        (b"[" * 100_000, "line 1: this is not valid JSON"),
        (b'{"a": 1}\n{"b": 2}', "line 2: there is no key 'a'"),
        (b'{"b": 1}\n{"a": 2}', "line 1: there is no key 'a'"),
        (b"[1, 2]\n[1]", "line 2: this is an array of 1, but line 1 is an array of 2"),
        (b'{"a": 1}\n"b"', "line 2: this is a single value"),
        (b'{"a": "\\u0000"}', "line 1: .*no argument can carry"),
        (b'"\\ud83d"', "line 1: .*no argument can carry"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_json_line_is_named(data: bytes, message: str) -> None:
    with pytest.raises(MoorageError, match=message):
        read(data, jsonl="-", named=["a"])

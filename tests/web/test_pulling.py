"""A pull, given answers that a seat might make up."""

import hashlib
import os
from itertools import chain, repeat

import pytest

from moorage.model.changes import ForgedError, parse_bundle_head
from moorage.model.errors import MoorageError
from moorage.web.client.pulling import check_destination, pull
from moorage.web.client.receipts import open_receipts
from tests.sessions.repositories import POEM, contents, write

NONE = "0" * 40


class Link(str):
    pass


def answer(changes):
    """Each path has its old and its new text, or None."""
    records, blobs = "", {}
    for path, pair in changes.items():
        modes = [
            "000000" if text is None else "120000" if isinstance(text, Link) else "100644" for text in pair
        ]
        ids = [NONE if text is None else hashlib.sha1(text.encode()).hexdigest() for text in pair]
        blobs |= {
            name: f"{name} blob {len(text)}\n{text}\n" for name, text in zip(ids, pair, strict=True) if text
        }
        records += f":{' '.join(modes + ids)} M\0{path}\0"
    return [f"\0{records}\0\0{''.join(blobs.values())}".encode()]


@pytest.fixture
def bring(project):
    write(project, {"poem": POEM})

    def bring(changes, **options):
        with open_receipts(home := project / "state", "session", str(project)) as receipts:
            chunks = answer(changes) if isinstance(changes, dict) else changes
            return pull(chunks, receipts, str(project), str(home), **options)

    return bring


def files(folder):
    return {name: found for name, found in contents(folder).items() if not name.startswith("state/")}


@pytest.mark.parametrize(
    "path",
    [
        *(
            "../x",
            "/x",
            "a/../../x",
            "a//x",
            "./x",
            "a/" * 100 + "x",
            "state/token",
            ".git",
            "a/.git/config",
            ".GiT/x",
            "GIT~1/x",
        ),
        *(".git./x", ".git /x", ".git::$INDEX_ALLOCATION/x", ".g\u200cit/x", "a\\.git\\x", "．git/x"),
    ],
)
def test_a_path_that_leads_out_or_into_git_is_left_out(bring, project, tmp_path, path):
    done = bring({path: (None, "harm"), ".github/x": (None, "fine")})
    assert (list(done.left_out), done.files) == ([path], {".github/x": "added"})
    assert files(project).keys() == {"poem", ".github/x"} and os.listdir(tmp_path) == ["project"]


def test_nothing_is_written_or_deleted_through_a_link(bring, project, tmp_path):
    write(tmp_path, {"outside/file": "theirs"})
    (project / "out").symlink_to(tmp_path / "outside")
    (project / "pointer").symlink_to(tmp_path / "outside/file")
    before = files(tmp_path / "outside"), files(project)
    for changes in (
        {"out/new": (None, "harm")},
        {"out/file": ("theirs", "harm")},
        {"pointer": ("theirs", "harm")},
        {"new": (None, Link("poem")), "new/file": (None, "harm")},
    ):
        assert bring(changes).conflicts
    assert bring({"out/file": ("theirs", None)}).files == {}
    assert bring({"again": (None, Link("out/file")), "a/up": (None, Link("b/../.."))}).left_out.keys() == {
        "again",
        "a/up",
    }
    assert (files(tmp_path / "outside"), files(project)) == before


def test_a_bare_repository_cannot_be_put_together_over_several_pulls(bring):
    parts = {"d/objects/x": (None, "x"), "d/refs/x": (None, "x"), "d/config": (None, "harm")}
    assert not bring(parts).left_out
    assert "d/HEAD" in bring(parts | {"d/HEAD": (None, "ref: refs/x")}).left_out


def test_nor_under_a_spelling_that_only_full_case_folding_equates(bring):
    parts = dict.fromkeys(("d/HEAD", "d/object\u017f/x", "d/ref\u017f/x"), (None, "x"))  # As APFS does.
    assert bring(parts).left_out.keys() == parts.keys()


def test_a_folder_with_files_of_the_users_is_not_replaced(bring, project):
    write(project, {"folder/old": "o", "folder/mine": "m"})
    done = bring({"folder/old": ("o", None), "folder": (None, "flat")})
    assert list(done.conflicts) == ["folder"] and len(files(project)) == 3


@pytest.mark.parametrize("failing", range(3))
def test_a_pull_that_fails_midway_leaves_all_as_it_was(bring, project, monkeypatch, failing):
    write(project, {"gone": "g"})
    before, replace, calls = files(project), os.replace, []

    def faulty(source, target):
        if ".moorage-pull-" in str(source) and not source.endswith(".old"):
            calls.append(target)
            if len(calls) > failing:
                raise OSError(28, "No space left on device")
        replace(source, target)

    changes = {"gone": ("g", None), "poem": (POEM, "new"), "a/b/c": (None, "c"), "link": (None, Link("poem"))}
    with monkeypatch.context() as patch, pytest.raises(MoorageError, match="No space left"):
        patch.setattr(os, "replace", faulty)
        bring(changes)
    assert files(project) == before and sorted(os.listdir(project)) == ["gone", "poem", "state"]
    assert len(bring(changes).files) == 4


def test_a_merge_keeps_the_local_line_ends_and_permissions(bring, project):
    write(project, {"poem": POEM.replace("\n", "\r\n")})
    (project / "poem").chmod(0o600)
    bring({"poem": (POEM, POEM + "21\n")})
    assert (project / "poem").read_bytes().endswith(b"line 20\r\n21\r\n")
    assert (project / "poem").stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_renamed_only_in_its_case_is_not_lost_where_case_is_ignored(bring, project):
    os.link(project / "poem", project / "Poem")  # As such a file system shows it.
    done = bring({"poem": (POEM, None), "Poem": (None, POEM), "other": (None, "o")})
    assert done.files == {"other": "added"} and "Poem" in done.left_out["poem"]


def test_a_binary_file_that_both_changed_is_a_conflict(bring):
    assert list(bring({"poem": ("\0" + POEM, "\0" + POEM + "21\n")}).conflicts) == ["poem"]


def test_what_the_user_undid_stays_undone_until_asked_for(bring, project):
    changes = {"poem": (POEM, "new"), "other": (None, "o")}
    bring(changes)
    write(project, {"poem": POEM})
    again = bring(changes)
    assert again.files == {} and "--afresh" in again.notes[0]
    assert bring(changes, afresh=True).files == {"poem": "modified"}


def test_a_file_that_both_sides_have_taken_back_is_forgotten(bring, project):
    bring({"other": (None, "o")})
    (project / "other").unlink()
    assert bring({}) == ({}, {}, {}, [])


def test_an_input_that_the_folder_never_had_is_no_conflict(bring):
    assert bring({"notes/a": ("old", "new")}, inputs={"notes"}).files == {"notes/a": "added"}


RECORD = f":000000 100644 {NONE} {'1' * 40} A\0file\0".encode()


@pytest.mark.parametrize(
    "chunks",
    [
        [],
        [answer({"a": (None, "text")})[0][:-3]],
        repeat(b"x" * 4096),
        chain([b"\0"], repeat(b"x" * 4000 + b"\0")),
        [b"\0" + RECORD.replace(b"100644", b"160000") + b"\0\0"],
        [b"\0" + RECORD + b"\0\0" + b"2" * 40 + b" blob 1\nx\n"],
        chain([b"\0" + RECORD + b"\0\0" + b"1" * 40 + b" blob 5000000000\n"], repeat(b"x" * 4096)),
    ],
    ids=["empty", "cut", "endless note", "endless list", "odd mode", "unasked blob", "huge blob"],
)
def test_a_malformed_or_endless_answer_changes_nothing(bring, project, chunks):
    with pytest.raises(ForgedError):
        bring(chunks)
    assert {name for name in contents(project) if not name.endswith(".lock")} == {"poem"}


@pytest.mark.parametrize(
    "head", [b"--force 0 \n\n\n", b"1" * 40 + b" 0 \n--upload-pack=x \n\n", b"x" * 70_000]
)
def test_a_bundle_names_nothing_but_commits(head):
    with pytest.raises(ForgedError):
        parse_bundle_head(head)


def test_no_pull_goes_to_the_home_folder_or_into_git(project):
    for folder in os.path.realpath(os.path.expanduser("~")), f"{project}/.git/hooks", f"{project}/state/x":
        with pytest.raises(MoorageError, match="give another"):
            check_destination(folder, f"{project}/state")


def test_a_made_up_first_version_is_checked_before_a_later_pull_restores_it(bring, project):
    bring({"poem": (Link("/etc/passwd"), POEM)})
    assert list(bring({}).left_out) == ["poem"] and not (project / "poem").is_symlink()


@pytest.mark.parametrize(
    "rounds",
    [
        [{"here": ".", "there": "here/sub/out"}],
        [{"there": "here/out"}, {"there": "here/out", "here": "sub"}],
        [{"here": "mine", "there": "here/next/out"}],
        [{"here": "gits", "there": "here/hooks"}],
        [{"here": "deep/er"}, {"here/there": "../sub/out"}],
    ],
)
def test_no_link_leads_out_by_way_of_another_and_one_of_the_users(bring, project, tmp_path, rounds):
    write(project, dict.fromkeys(["sub/a", "mine/a", "gits/a", "deep/er/a", ".git/hooks/a"], "a"))
    own = {"sub/out": tmp_path, "mine/next": "../sub", "gits/hooks": "../.git/hooks"}
    for path, target in own.items():
        (project / path).symlink_to(target)
    for links in rounds:
        done = bring({path: (None, Link(target)) for path, target in links.items()})
    assert done.left_out and not done.conflicts
    for path in "there", "here/there":
        assert os.path.realpath(project / path) not in (str(tmp_path), f"{project}/.git/hooks")


def test_a_link_to_a_folder_that_has_no_way_out_is_written(bring, project):
    write(project, {"sub/a": "a", "sub/.git/HEAD": "a"})
    (project / "sub/loop").symlink_to(".")
    links = {"here": (None, Link("sub")), "there": (None, Link("here/a")), "top": (None, Link("."))}
    assert bring(links).left_out.keys() == {"top"}  # Moorage's home is in that.
    assert (project / "there").read_text() == "a"

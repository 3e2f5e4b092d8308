"""Repositories' addresses, branches' names, and where GitHub's API is."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.model.errors import FieldError
from moorage.model.github import pulls_of
from moorage.model.logins import GitLogin
from moorage.model.remotes import check_branch, folders_of, parse_repo


@pytest.mark.parametrize(
    ("text", "url", "ref"),
    [
        ("https://GitHub.com/a/b/#pull/1/head", "https://github.com/a/b", "pull/1/head"),
        ("git@github.com:a/b.git#v1.0", "https://github.com/a/b.git", "v1.0"),
        ("ssh://git@example.org:22/a/b", "https://example.org/a/b", ""),
        (
            "https://ada@dev.azure.com/a/My%20Project/_git/b",
            "https://dev.azure.com/a/My%20Project/_git/b",
            "",
        ),
        ("http://[::1]:8080/b", "http://[::1]:8080/b", ""),
    ],
)
def test_an_address_is_brought_to_one_spelling(text, url, ref):
    assert parse_repo(text) == (url, ref)


@pytest.mark.parametrize(
    "text",
    [
        "C:/work/api",
        *("", "../here", "file:///etc", "git://example.org/a", "ssh://example.org:2222/a", "ext::sh -c id"),
        *(
            "https://example.org",
            "https://example.org/a/../b",
            "https://example.org/a'b",
            "https://h:99999/a",
        ),
        *(
            "https://example.org/a?token=hunter2",
            "https://a:hunter2@example.org/a",
            "https://h/a#--upload-pack=x",
        ),
        *(
            "a:hunter2@example.org:a/b",
            "https://a:hunter2/x@example.org/a",
            "https://a:hun#ter2@example.org/a",
        ),
    ],
)
def test_any_other_is_refused_and_no_password_is_repeated(text):
    with pytest.raises(FieldError) as refusal:
        parse_repo(text)
    assert "ter2" not in str(refusal.value)


@given(st.lists(st.sampled_from([*"ab./-+@{}~^:?*[\\ é", ".lock", "HEAD"]), max_size=4).map("".join))
@settings(deadline=None, max_examples=200)
def test_a_branch_that_passes_is_one_that_git_allows(name):
    try:
        check_branch(name)
    except FieldError:
        return
    assert subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"]).returncode == 0
    assert name[0] not in "+-"


def test_several_repositories_get_plain_folders_of_their_own():
    urls = ["https://h/a/api.git", "https://h/b/api", "https://h/a/.github", "https://h/a/-web"]
    assert folders_of(urls) == ["a-api", "b-api", "_github", "_web"]
    assert folders_of(urls[:1]) == ["."]
    with pytest.raises(FieldError, match="share the folder"):
        folders_of(["https://h/a/api", "https://h/a/api.git"])


@pytest.mark.parametrize(
    ("site", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example.org/hub", "https://git.example.org/hub/api/v3"),
    ],
)
def test_the_api_is_where_the_login_says(site, api):
    assert pulls_of(GitLogin("u", "t", site, "github"), f"{site}/a/b.git") == (f"{api}/repos/a/b/pulls", "a")

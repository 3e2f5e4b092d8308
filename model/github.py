"""GitHub's REST API for pull requests: where it is, what it is asked, and what its answers say."""

import json
from typing import Any, Literal
from urllib.parse import urlencode, urlsplit

from attrs import asdict, frozen

from moorage.model.errors import FieldError, MoorageError
from moorage.model.logins import GitLogin
from moorage.model.remotes import check_branch

TITLE_CHARACTERS = 256
BODY_CHARACTERS = 65_536


@frozen
class PullRequest:
    title: str = ""
    """The default is the session's, or else the branch."""
    body: str = ""
    base: str = ""
    """The default is the default branch."""
    draft: bool = False


def pulls_of(login: GitLogin, remote: str) -> tuple[str, str]:
    """The address of a repository's pull requests, and the repository's owner."""
    site = urlsplit(login.base_url)
    names = urlsplit(remote).path.removeprefix(site.path).removesuffix(".git").strip("/").split("/")
    if login.provider != "github" or len(names) != 2:
        raise FieldError(
            "pr", f"--pr is for GitHub's repositories, and needs `moorage login github` for {remote}"
        )
    hosted = site.netloc == "github.com" or site.netloc.endswith(".ghe.com")
    root = f"https://api.{site.netloc}" if hosted else f"{login.base_url}/api/v3"
    return f"{root}/repos/{names[0]}/{names[1]}/pulls", names[0]


def check_request(login: GitLogin, remote: str, request: PullRequest) -> None:
    pulls_of(login, remote)
    if request.base:
        check_branch(request.base, "base")
    for name, text, most in (
        ("title", request.title, TITLE_CHARACTERS),
        ("body", request.body, BODY_CHARACTERS),
    ):
        if len(text) > most:
            raise FieldError(name, f"a pull request's {name} has at most {most:,} characters")


def request_for(
    login: GitLogin, remote: str, branch: str, request: PullRequest, *, found_if: Literal["open", "all"]
) -> tuple[dict[str, str], bytes]:
    """The variables and the stdin of `request_pull` in server.sh."""
    url, owner = pulls_of(login, remote)
    query = urlencode({"head": f"{owner}:{branch}", "base": request.base, "state": found_if})
    return {"URL": url, "QUERY": query}, json.dumps(asdict(request) | {"head": branch}).encode()


def address_in(printed: str) -> str:
    """Of the pull request, from a status and an answer."""
    status, _, text = printed.partition("\n")
    try:
        answer = json.loads(text)
    except (ValueError, RecursionError):
        raise MoorageError(f"the server answered {status[:3]}, and not as GitHub's API does") from None
    match answer:
        case {"html_url": str(address)} | [{"html_url": str(address)}, *_] if status in ("200", "201"):
            return address[:2000]
    raise MoorageError(f"GitHub answered {status[:3]}: {_complaint(answer)}")


def _complaint(answer: Any) -> str:
    if not isinstance(answer, dict):
        return "it gave no reason"
    reasons = [answer.get("message")]
    for error in errors if isinstance(errors := answer.get("errors"), list) else ():
        if isinstance(error, dict):
            reasons.append(error.get("message") or f"{error.get('field')} is {error.get('code')}")
    return "; ".join(map(str, filter(None, reasons)))[:1000] or "it gave no reason"

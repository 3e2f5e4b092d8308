"""What a user asks of a session, its states and its limits.

A session is data: rows in the record, and a workspace on one node. Each period in which it runs is a
*stay*, which the scheduler places as a batch of one job that runs at most once.
"""

from typing import Literal

from attrs import evolve, field, frozen

from moorage.model import desktop, limits
from moorage.model.checks import check_spec
from moorage.model.errors import FieldError, UsageError
from moorage.model.guests import NOUNS
from moorage.model.jobs import Setup, Spec
from moorage.model.network import parse_grants
from moorage.model.systems import is_for_windows
from moorage.model.transcript import TEXT_CHARACTERS
from moorage.model.workspace import Workspace, check_workspace

NO_AGENT = "none"
IDLE_SECONDS = 1800
IDLE = "it was idle"
"""The start of what a stay that ended for that says."""
QUEUED_PROMPTS = 20
TRANSCRIPT_BYTES = 256 << 20
SESSIONS_PER_USER = 1000
TITLE_CHARACTERS = 100
GRANTS = 1000
LARGEST_BUDGET = 1 << 50

State = Literal["waiting", "preparing", "working", "idle", "stopping", "stopped", "failed"]


@frozen
class Step:
    """A shell script that prepares the workspace, in the seat. One that was cut short is run again."""

    label: str
    script: str
    net: tuple[str, ...] = ()
    """Granted, besides the session's own, while it runs."""
    stdin: str = ""
    """The hash of a blob."""
    env: dict[str, str] = field(factory=dict)


@frozen
class Allowance:
    """What a user may change while the session runs. Zero means no limit."""

    idle_seconds: float = IDLE_SECONDS
    token_budget: int = 0
    time_budget_seconds: float = 0
    """For its turns together."""


@frozen
class Charter:
    agent: str
    model: str = ""
    spec: Spec = field(factory=lambda: Spec(("session",)))
    """Its variables, grants, secrets and placement. What concerns a job's command and files is ignored."""
    cpus: float = 0
    """Reserved, and its cap. An agent mostly waits for its model, so by default it has neither."""
    setup: str = ""
    setup_net: tuple[str, ...] = ()
    mcp: tuple[str, ...] = ()
    allowance: Allowance = Allowance()
    workspace: Workspace = field(factory=Workspace)
    desktop: bool = False


def stay_spec(charter: Charter, session: str, node: str | None, install: Setup | None) -> Spec:
    """`node` has the workspace, if there is one yet."""
    asked = charter.spec
    needs = evolve(
        asked.needs,
        cpus=charter.cpus,
        controls=tuple(sorted({*asked.needs.controls, "net_allowlist"})),
        on=(node,) if node else asked.needs.on,
        tools=asked.needs.tools if charter.workspace.is_empty else tuple(sorted({*asked.needs.tools, "git"})),
    )
    unused = {"tree": "", "handed": "", "cwd": "", "outputs": (), "after": (), "stdin": False, "retries": 0}
    unlimited = dict.fromkeys(("timeout_seconds", "max_running", "max_fails"))
    own = {"command": ("session", session), "needs": needs, "setup": install, "session": session}
    return evolve(asked, at_most_once=True, **unused, **unlimited, **own)  # type: ignore[arg-type]


def check_charter(charter: Charter) -> None:
    spec = stay_spec(charter, "", None, Setup(charter.setup, net=charter.setup_net))
    check_spec(evolve(spec, needs=evolve(spec.needs, cpus=charter.cpus or 1)))
    limits.argument_bytes([charter.agent, charter.model, *charter.mcp], "a flag")
    check_workspace(charter.workspace)
    if len(spec.net) > GRANTS:
        raise FieldError("allow_net", f"a session has at most {GRANTS:,} network grants; use a wildcard")
    if charter.setup_net and not charter.setup:
        raise FieldError("setup_net", "--setup-net is the grant of --setup, and there is none")
    if charter.agent == NO_AGENT and (charter.model or charter.mcp):
        raise FieldError("agent", "--model and --mcp are for an agent, and this session has none")
    if charter.desktop and desktop.SERVER in charter.mcp:
        raise FieldError("mcp", f"with --desktop the MCP server {desktop.SERVER} is Moorage's; rename yours")
    allowance = charter.allowance
    for name, value in (
        ("idle-stop", allowance.idle_seconds),
        ("token-budget", allowance.token_budget),
        ("time-budget", allowance.time_budget_seconds),
    ):
        if not 0 <= value <= LARGEST_BUDGET:
            raise FieldError(name.replace("-", "_"), f"--{name} is out of range; 0 means no limit")


def check_desktop(charter: Charter) -> None:
    """Once its image is known. Whether a host has the programs, only its seat can tell."""
    image = charter.spec.image
    if charter.desktop and image and image.system == "linux" and not image.facts.desktop:
        raise FieldError(
            "desktop",
            f"the {NOUNS[image.kind]} {image.name} has no desktop, which takes TigerVNC's Xvnc and Openbox; "
            "run `moorage image build desktop`, and use `--env container:desktop`",
        )


def check_on_windows(charter: Charter) -> None:
    """Workspaces are filled, and agents installed, by scripts for sh."""
    bare = charter.agent == NO_AGENT and charter.workspace.is_empty and not (charter.setup or charter.desktop)
    if charter.spec.seat == "host" and is_for_windows(charter.spec.needs.on) and not bare:
        raise UsageError(
            "a session on a Windows node has terminals only: give --agent none, and no files, setup or "
            "desktop. For the rest, use a Windows VM on a Linux node, with --env vm:BASE"
        )


def regrant(charter: Charter, allow: tuple[str, ...], deny: tuple[str, ...]) -> Charter:
    present, denied = set(charter.spec.net), set(parse_grants(deny))
    if denied and denied.isdisjoint(present):
        raise FieldError("deny_net", f"the session has no grant {min(denied)}; `session show` lists them")
    return evolve(charter, spec=evolve(charter.spec, net=parse_grants([*(present - denied), *allow])))


def check_prompt(text: str) -> None:
    if not text.strip():
        raise FieldError("prompt", "the prompt is empty")
    if len(text) > TEXT_CHARACTERS:
        raise FieldError(
            "prompt",
            f"a prompt has at most {TEXT_CHARACTERS:,} characters; put the rest in a file, and name that",
        )


def title_of(text: str) -> str:
    line = " ".join(text.split()).encode(errors="replace").decode()
    return line if len(line) <= TITLE_CHARACTERS else line[: TITLE_CHARACTERS - 1] + "…"


def overspent(allowance: Allowance, tokens: int, seconds: float) -> str:
    """Which budget is used up and how to raise it, or nothing."""
    if 0 < allowance.token_budget <= tokens:
        spent, flag = f"{allowance.token_budget:,} tokens", "--token-budget"
    elif 0 < allowance.time_budget_seconds <= seconds:
        spent, flag = f"{allowance.time_budget_seconds:g} s", "--time-budget"
    else:
        return ""
    return f"the session's budget of {spent} is used up; raise it with `moorage session set {flag}`"

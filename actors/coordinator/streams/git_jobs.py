"""The jobs of workspace/stream.sh: what each is given, and the commit that it leaves."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from attrs import evolve

from moorage.actors.coordinator.furnishing import AUTHOR, EMAIL
from moorage.actors.coordinator.record import refs
from moorage.actors.coordinator.workspace import deputies
from moorage.model import github
from moorage.model.changes import PATCH_BYTES, ForgedError, parse_listing
from moorage.model.errors import MoorageError
from moorage.model.files import Entry, encode_manifest, overlay
from moorage.model.jobs import Job, Needs, Outcome, Spec
from moorage.model.logins import GitLogin
from moorage.model.stream_prompts import branch_of, commit_message
from moorage.model.streams import Change, Commit, Pack, Plan, Stream, Task
from moorage.runtime.blobs import BlobStore

JOB_SECONDS = 3600
PACKS = 6
"""With more, all but the first are made into one."""

BAD_WORK, MOVED, NO_BRANCH = 10, 12, 14
"""Exit codes."""


class Order(NamedTuple):
    spec: Spec
    job: Job


def pack_files(folder: str, packs: Iterable[Pack]) -> list[Entry]:
    return [
        Entry(f"{folder}{pack.name}.{kind}", "file", digest, size, 0o644)
        for pack in packs
        for kind, digest, size in (("pack", pack.data, pack.data_size), ("idx", pack.index, pack.index_size))
    ]


def _kept(below: Commit | None) -> tuple[Pack, ...]:
    """The packs that a commit on top of this one keeps."""
    packs = below.packs if below else ()
    return packs if len(packs) < PACKS else packs[:1]


def _kept_tip(below: Commit | None) -> str:
    return kept[-1].tip if (kept := _kept(below)) else ""


def _order(
    blobs: BlobStore,
    plan: Plan,
    function: str,
    env: Mapping[str, str],
    commits: Iterable[Commit | None] = (),
    files: Iterable[Entry] = (),
    login: GitLogin | None = None,
) -> Order:
    call = "stream.sh", function
    if login:
        env = {"URL": plan.remote, "USERNAME": login.username, **env}
        spec = deputies.spec_of(deputies.Errand("", call, env, "git", plan.remote), plan.on, plan.remote)
    else:
        needs = Needs(cpus=0, on=plan.on, tools=("git",), sh=True)
        spec = Spec(("/bin/sh", *call), dict(env), needs=needs)
    known = pack_files("known/pack/", (pack for commit in commits if commit for pack in commit.packs))
    outputs = ("nothing",) if function == "land" else ("out", "new")
    job = Job(files=tuple(overlay([deputies.script_file(blobs, call[0]), *known, *files])))
    return Order(evolve(spec, outputs=outputs, timeout_seconds=JOB_SECONDS), job)


def _file(blobs: BlobStore, path: str, digest: str) -> Entry:
    refs.demand(blobs, [digest], [])
    return Entry(path, "file", digest, blobs.source(digest).size, 0o644)


def sync(blobs: BlobStore, stream: Stream, login: GitLogin | None) -> Order:
    plan, tip = stream.plan, stream.tip
    if offer := stream.offer:
        tars = [_file(blobs, f"offer/{at}", digest) for at, digest in enumerate(offer.tars)]
        env = {"OFFERED": offer.commit, "KEPT": _kept_tip(tip)}
        return _order(blobs, plan, "take_offer", env, [tip], tars)
    env = {"BRANCH": plan.branch, "TIP": tip.id if tip else "", "KEPT": _kept_tip(tip)}
    env["MUST_EXIST"] = "yes" * plan.pull_request
    return _order(blobs, plan, "take_remote", env, [tip], login=login)


def weld(blobs: BlobStore, stream: Stream, task: Task, onto: Commit) -> Order:
    assert task.base
    work = task.work.head if task.work else task.commit.id if task.commit else task.base.id
    env = {
        "WORK": work,
        "BASE": task.base.id,
        "ONTO": onto.id,
        "KEPT": _kept_tip(onto),
        "ADDED": str(int(task.added)),
        "MESSAGE": commit_message(stream.name, task),
        "GIT_AUTHOR_NAME": stream.plan.author or AUTHOR,
        "GIT_AUTHOR_EMAIL": stream.plan.email or EMAIL,
        "PATCH_BYTES": str(PATCH_BYTES + 1),
    }
    packed = [_file(blobs, "work.pack", task.work.pack)] if task.work and task.work.pack else []
    return _order(blobs, stream.plan, "weld", env, [task.base, task.commit, onto], packed)


def pushed_branch(stream: Stream, task: Task) -> str:
    """A pull request's branch is named for its commit, so that none is ever moved."""
    assert task.commit
    own = f"{branch_of(stream.name, task)}-{task.commit.id[:8]}"
    return own if stream.plan.pull_request else stream.plan.branch


def push(blobs: BlobStore, stream: Stream, task: Task, login: GitLogin) -> Order:
    assert task.base and task.commit
    env = {"BRANCH": pushed_branch(stream, task), "COMMIT": task.commit.id, "BASE": task.base.id}
    return _order(blobs, stream.plan, "land", env, [task.commit], login=login)


def request(blobs: BlobStore, stream: Stream, task: Task, login: GitLogin) -> Order:
    plan, (title, _, rest) = stream.plan, commit_message(stream.name, task).partition("\n\n")
    gates = f"\nIt passed: {', '.join(plan.gates)}." * bool(plan.gates)
    asked = github.PullRequest(title, rest + gates, plan.branch)
    # It may run again after the pull request was merged, so a closed one counts too.
    env, body = github.request_for(login, plan.remote, pushed_branch(stream, task), asked, found_if="all")
    call = "server.sh", "request_pull", "body"
    spec = deputies.spec_of(deputies.Errand("", call, env, "curl", env["URL"]), plan.on, plan.remote)
    files = _file(blobs, "body", blobs.add(body).digest), deputies.script_file(blobs, call[0])
    return Order(evolve(spec, timeout_seconds=JOB_SECONDS), Job(files=files))


def made_by(
    blobs: BlobStore, outcome: Outcome, commit: str, below: Commit | None
) -> tuple[Commit, Change | None]:
    """Blocks. The change is a weld's."""
    left = refs.kept_files(blobs, outcome)
    new = {entry.path.removeprefix("new/"): entry for entry in left if entry.path.startswith("new/")}
    try:
        (name,) = (path.removesuffix(".pack") for path in new if path.endswith(".pack"))
        data, index = new[f"{name}.pack"], new[f"{name}.idx"]
        packs = (*_kept(below), Pack(name, commit, data.source, data.size, index.source, index.size))
        files = [each._replace(path=each.path[4:]) for each in left if each.path.startswith("out/")]
        manifest = encode_manifest(overlay([*files, *pack_files(".git/objects/pack/", packs)]))
        made = Commit(commit, packs, blobs.add(manifest).digest)
        if "listing" not in new:
            return made, None
        listing, conflicts = (blobs.read(new[name].source) for name in ("listing", "conflicts"))
        paths = tuple(conflicts.decode(errors="surrogateescape").split("\0")[:-1])
        return made, Change(new["listing"].source, new["patch"].source, len(parse_listing(listing)), paths)
    except (ValueError, KeyError, ForgedError):
        raise MoorageError("a job did not leave the files that it should have; check its node") from None

"""What the coordinator demands of a submission, whoever sent it, and of a node's report."""

from collections.abc import Iterable

from moorage.model import limits
from moorage.model.bindings import parse_secrets
from moorage.model.controls import CONTROLS
from moorage.model.errors import UsageError
from moorage.model.files import INLINE_ENTRIES, check_entries, is_digest, is_inside
from moorage.model.globs import check_output
from moorage.model.jobs import INLINE_LOG_BYTES, Job, Outcome, Spec
from moorage.model.messages import Hello, Offer
from moorage.model.network import parse_grants
from moorage.model.systems import is_plain_node_path
from moorage.model.units import format_size

_LARGEST = 1 << 62


def _within(name: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        bounds = f"at least {least:g}" if most == _LARGEST and not value > most else f"{least:g} to {most:g}"
        raise UsageError(f"{name} must be {bounds}, not {value}")


def _check_digests(digests: Iterable[str]) -> None:
    for digest in digests:
        if not is_digest(digest):
            raise UsageError(f"{digest[:80]!r} is not a SHA-256 in lower-case hex")


def check_secret_name(name: str) -> None:
    if not (name.isascii() and name.isidentifier() and len(name) <= 128):
        raise UsageError(
            f"{name[:60]!r} cannot name a secret; it becomes a variable, so write it like API_KEY"
        )


def check_spec(spec: Spec) -> int:
    """Returns how many bytes of the command line are left for each job's own words."""
    if not spec.command or spec.command[0] == "":
        raise UsageError("there is no command to run")
    for name in spec.env:
        if not name or "=" in name:
            raise UsageError(f"{name!r} cannot be the name of an environment variable")
    _within("--cpus", spec.needs.cpus, 0.01, 1_000_000)
    _within("--memory", spec.needs.memory_bytes, 0, _LARGEST)
    _within("--disk", spec.needs.disk_bytes, 0, _LARGEST)
    _within("--timeout", spec.timeout_seconds, 0.001, _LARGEST)
    _within("--retries", spec.retries, 0, limits.RETRIES)
    _within("--priority", spec.priority, -1_000_000, 1_000_000)
    _within("--max-running", spec.max_running, 1, _LARGEST)
    _within("--max-fails", spec.max_fails, 1, _LARGEST)
    if spec.at_most_once and spec.retries:
        raise UsageError("--at-most-once and --retries contradict each other; give one")
    if unknown := [name for name in spec.needs.controls if name not in CONTROLS]:
        raise UsageError(f"there is no control named {unknown[0]!r}; the controls are {', '.join(CONTROLS)}")
    if spec.needs.module and not spec.module:
        raise UsageError("only a module's own batches wait for its doctor")
    if spec.cwd and not is_inside(spec.cwd):
        raise UsageError(f"the folder {spec.cwd!r} leaves the job's folder")
    _check_digests(spec.trees)
    _within("--gpus", spec.needs.gpus, 0, 1024)
    for grants in spec.net, spec.setup.net if spec.setup else ():
        if parse_grants(grants) != grants:
            raise UsageError(f"the network grants {grants} are not in their plain form")
    for path in spec.needs.read + spec.needs.write:
        if not is_plain_node_path(path):
            raise UsageError(f"a granted path must be absolute and plain, and {path!r} is not")
    for name in spec.secrets:
        check_secret_name(name)
    if spec.secret_hosts:
        _within("the number of hosts of --secret", len(spec.secret_hosts), 1, limits.SECRET_HOSTS)
        names, hosts = parse_secrets(spec.secret_hosts)
        if hosts != spec.secret_hosts or not set(names) <= set(spec.secrets):
            raise UsageError("secret_hosts must hold NAME@HOST in plain form, sorted, for names in secrets")
    limits.argument_bytes([*spec.needs.on, *spec.needs.tools, *spec.needs.read, *spec.needs.write], "a flag")
    limits.argument_bytes([spec.setup.command] if spec.setup else [], "--setup")
    for pattern in spec.outputs:
        check_output(pattern)
    variables = (f"{name}={value}" for env in (spec.env, spec.tool_env) for name, value in env.items())
    used = limits.argument_bytes(filter(None, spec.command), "the command")
    return _room_left(
        limits.COMMAND_BYTES, used + limits.argument_bytes(variables, "the environment"), "the command"
    )


def _room_left(room: int, used: int, where: str) -> int:
    if used > room:
        raise UsageError(
            f"{where} is longer than the limit of {format_size(limits.COMMAND_BYTES)}. "
            "Use `map`, or put the arguments in a file."
        )
    return room - used


def check_job(job: Job, index: int, words: int, room: int) -> None:
    if len(job.words) != words:
        raise UsageError(f"job {index} brings {len(job.words)} words for the {words} open in the command")
    if words:
        _room_left(room, limits.argument_bytes(job.words, f"job {index}"), f"the command of job {index}")
    for pattern in job.outputs:
        check_output(pattern)
    if job.files or job.trees:
        check_entries(job.files)
        _check_digests(job.trees)


def check_hello(hello: Hello) -> None:
    offer = hello.offer
    _within("a Hello's serial", hello.serial, 0, _LARGEST)
    _within("a node's clock", hello.time, 0, _LARGEST)
    if not (hello.instance.isascii() and len(hello.instance) <= 64 and len(hello.stance.reason) <= 200):
        raise UsageError("a node's Hello is malformed")
    _within("a node's CPUs", offer.cpus, 0.01, 1_000_000)
    _within("a node's memory", offer.memory_bytes, 0, _LARGEST)
    _within("a node's disk", offer.disk_bytes, 0, _LARGEST)
    check_offer(offer)


def check_offer(offer: Offer) -> None:
    if len(repr(offer)) > 64 << 10:
        raise UsageError("a node's description of itself is too long")


def check_outcome(outcome: Outcome) -> None:
    """A node is not trusted to send paths that are safe to write, or numbers that can be stored."""
    if outcome.files:
        check_entries(outcome.files)
    _check_digests(outcome.blobs)
    for number in outcome.exit_code, outcome.wall_seconds, outcome.cpu_seconds, outcome.peak_memory_bytes:
        if number is not None and not 0 <= number <= _LARGEST:
            raise UsageError("a result holds a number that is out of range")
    if max(len(outcome.stdout.data), len(outcome.stderr.data), len(outcome.detail)) > INLINE_LOG_BYTES:
        raise UsageError("a result holds more text than may travel inline")
    if outcome.reason in ("exit", "signal") and outcome.exit_code is None:
        raise UsageError("a result lacks its exit code")
    for log in outcome.stdout, outcome.stderr:
        if not (len(log.data) == log.size if not log.digest else not log.data and 0 < log.size <= _LARGEST):
            raise UsageError("a result's log is not of the size that it states")
    if len(outcome.files) > INLINE_ENTRIES:
        raise UsageError("a result lists more files than may travel inline")
    if outcome.refusals and sum(map(len, outcome.refusals)) + len(outcome.refusals) > INLINE_LOG_BYTES:
        raise UsageError("a result holds too many refusals")
    if not (outcome.reason.isascii() and outcome.reason.isidentifier() and len(outcome.reason) < 40):
        raise UsageError("a result's reason is malformed")

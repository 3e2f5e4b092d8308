"""The ledger's entries, as sentences. An entry may have been altered, so no field is trusted to be there."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from markupsafe import Markup, escape

from moorage.web.console.text import count, visible

LONGEST_VALUE = 200

_SENTENCES = {
    "batch.submitted": "{by} submitted {batch}, with {jobs}: {command}",
    "batch.retried": "{by} retried {jobs} of {batch}",
    "batch.cancelled": "{by} cancelled {jobs} of {batch}",
    "batch.lost": "{jobs} of {batch} could not be run again",
    "batch.failed": "{jobs} of {batch} failed: {reason}",
    "batches.forgotten": "{by} removed the results and files of {batches}",
    "job.succeeded": "Job {job} succeeded on {node}",
    "job.failed": "Job {job} failed on {node}: {ending}",
    "job.lost": "Job {job} was lost on {node}: {ending}",
    "job.cancelled": "Job {job} was cancelled on {node}",
    "job.requeued": "Job {job} went back to the queue from {node}: {ending}",
    "node.joined": "{node} joined the fleet",
    "node.online": "{node} came online, with version {version} and {confinement} confinement",
    "node.measured": "{node} measured what a {guest} holds there, with {engine}",
    "node.offline": "{node} went offline",
    "node.lost": "{node} was given up for lost",
    "node.renewed": "{node} renewed its certificate",
    "node.benched": "{node} was benched: {reason}",
    "node.left_out": "{node} was left out of {batch}: {reason}",
    "node.draining": "{by} drained {node}",
    "node.paused": "{by} paused {node}",
    "node.resumed": "{by} resumed {node}",
    "node.revoked": "{by} revoked {node}",
    "pool.added": "{by} added the pool {pool}",
    "pool.replaced": "{by} changed the pool {pool}",
    "pool.paused": "{by} paused the pool {pool}",
    "pool.resumed": "{by} resumed the pool {pool}",
    "pool.removed": "{by} removed the pool {pool}",
    "allocation.submitted": "The pool {pool} submitted Slurm job {slurm_job}",
    "allocation.refused": "The pool {pool} could not submit: {reason}",
    "allocation.ended": "Slurm job {slurm_job} of the pool {pool} is over: {reason}",
    "join_code.made": "{by} made a code for a node to join with",
    "link.made": "{by} made a one-time link to the console",
    "signin.made": "{by} signed in from {address}, by {method}",
    "signin.ended": "{by} ended a sign-in",
    "signin.failed": "A sign-in from {address} failed",
    "password.set": "{by} set a password",
    "password.removed": "{by} removed their password",
    "authenticator.set": "{by} set up an authenticator app",
    "recovery_codes.made": "{by} made new recovery codes",
    "passkey.added": "{by} added the passkey {passkey}",
    "passkey.renamed": "{by} renamed the passkey {was} to {passkey}",
    "passkey.removed": "{by} removed the passkey {passkey}",
    "user.added": "{by} added the user {user}, as {role}",
    "user.role_set": "{by} changed {user} from {was} to {role}",
    "user.disabled": "{by} disabled the user {user}",
    "user.enabled": "{by} enabled the user {user}",
    "user.signed_out": "{by} signed {user} out everywhere",
    "user.reset": "{by} reset how {user} signs in",
    "user.removed": "{by} removed the user {user}",
    "token.made": "{by} made the token {token}",
    "token.removed": "{by} removed the token {token}",
    "secret.set": "{by} set the secret {secret}",
    "secret.removed": "{by} removed the secret {secret}",
    "secret.shared": "{by} shared the secret {secret} with {users}",
    "secret.unshared": "{by} stopped sharing the secret {secret} with {users}",
    "login.set": "{by} stored a login for {login}",
    "login.renewed": "An agent renewed the login of {by} for {login}",
    "login.removed": "{by} removed a login for {login}",
    "agent.added": "{by} declared the agent {agent}",
    "agent.installed": "{by} installed the agent {agent}",
    "agent.removed": "{by} removed the agent {agent}",
    "image.imported": "{by} imported {seat}",
    "image.built": "{by} built {seat}, as {batch}",
    "image.removed": "{by} removed {seat}",
    "module.installed": "{by} installed {module}",
    "module.approved": "{by} approved the grants of {module}",
    "module.tried": "{by} put {module} on trial on {node}",
    "module.promoted": "{by} made {module} current",
    "module.withdrawn": "{by} withdrew {module}",
    "module.rolled_back": "{by} rolled {module} back to {to}",
    "module.removed": "{by} removed the module {module}",
    "module.examined": "{by} had the doctor of {module} run again",
    "module.able": "{node} can run {module}",
    "module.unable": "{node} is unable to run {module}: {reason}",
    "snapshot.taken": "{by} took the snapshot {snapshot} of the session {session}",
    "snapshot.read": "{by} saved the snapshot {snapshot} of the session {session} to a file",
    "snapshot.removed": "{by} removed the snapshot {snapshot} of the session {session}",
    "session.forked": "{by} forked the session {parent} as {session}",
    "mcp.set": "{by} stored the MCP server {server}",
    "mcp.removed": "{by} removed the MCP server {server}",
    "backup.taken": "{by} asked for a backup",
    "session.created": "{by} started the session {session}, with the agent {agent}",
    "session.prompted": "{by} gave the session {session} its prompt {prompt}",
    "session.interrupted": "{by} interrupted prompt {prompt} of the session {session}",
    "session.amended": "{by} changed the terms of the session {session}",
    "session.entered": "{by} entered the session {session}",
    "desktop.taken": "{by} took control of the desktop of the session {session}",
    "desktop.released": "{by} no longer has control of the desktop of the session {session}",
    "recording.removed": "{by} removed the recording {recording} of the session {session}",
    "session.stopped": "The session {session} stopped",
    "session.removed": "{by} removed the session {session}",
    "stream.applied": "{by} applied the stream {stream}",
    "stream.paused": "{by} paused the stream {stream}",
    "stream.resumed": "{by} resumed the stream {stream}",
    "stream.removed": "{by} removed the stream {stream}",
    "task.added": "{by} added task {task} to {stream}",
    "task.passed": "Task {task} passed the gate {gate}, as {commit}",
    "task.failed": "Task {task} failed the gate {gate}, as {commit}",
    "task.approved": "{by} approved task {task}, as {commit}",
    "task.sent_back": "{by} sent task {task} back to its role",
    "task.rejected": "{by} rejected task {task}",
    "task.retried": "{by} retried task {task}",
    "task.landing": "Task {task} is being pushed to {branch}, as {commit}",
    "task.landed": "Task {task} landed on {branch}, as {commit}",
    "backup.made": "{by} made a backup, as {file}",
    "record.restored": "{by} restored the record from a backup",
    "ledger.trimmed": "Old entries were trimmed from the ledger",
}
_PARTS = {kind: re.split(r"\{(\w+)\}", sentence) for kind, sentence in _SENTENCES.items()}
_LINKS = {"batch": "/batches/", "job": "/jobs/", "node": "/nodes/", "session": "/sessions/"}
_LINKS |= {"stream": "/streams/", "task": "/tasks/"}
_ID_OF_JOB = re.compile(r"[0-9a-f]{12}\.[0-9]+").fullmatch


def _text(value: object, between: str = ", ") -> str:
    text = between.join(map(str, value)) if isinstance(value, list) else str(value)
    return escape(visible(text[:LONGEST_VALUE] + "…" * (len(text) > LONGEST_VALUE)))


def _field(name: str, entry: Mapping[str, Any]) -> str:
    value = entry.get(name, "?")
    if name in _LINKS:
        folder = "/jobs/" if name == "batch" and _ID_OF_JOB(str(value)) else _LINKS[name]
        style = "" if name == "node" else ' class="mono"'
        return f'<a href="{folder}{quote(str(value), safe="", errors="replace")}"{style}>{_text(value)}</a>'
    if name == "ending":
        reason = str(entry.get("reason")).replace("_", " ")
        return _text(f"exit code {entry.get('exit_code')}" if reason == "exit" else reason)
    if name == "jobs" and isinstance(value, int):
        return count(value, "job")
    if name == "batches" and isinstance(value, list):
        return count(len(value), "batch", "batches")
    if name == "commit":
        return f"<code>{_text(str(value)[:12])}</code>"
    if name == "command":
        return f"<code>{_text(value, ' ')}</code>"
    return f"<b>{_text(value)}</b>" if name in ("by", "user") else f"<bdi>{_text(value)}</bdi>"


def sentence(entry: Mapping[str, Any]) -> Markup:
    parts = _PARTS.get(str(entry.get("kind"))) or ["", "by", ": ", "kind", ""]
    if "seat" in entry and "seat" not in parts:
        parts = [*parts[:-1], f"{parts[-1]} (in ", "seat", ")"]
    return Markup("".join(_field(part, entry) if at % 2 else part for at, part in enumerate(parts)))

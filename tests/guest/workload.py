"""The guest's side of the power cut. Each line that it prints is something Moorage has just told it."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from moorage import Client, Result

ROUNDS = 50
INPUT_BYTES = 200_000
# Its outputs are random, so a job that ran again cannot pass for the one that was shown.
JOB = "sha256sum shared {}; head -c 100000 /dev/urandom | tee made.{#} >&2; od -N8 /dev/urandom"
# It ends only in a later boot, so what waits for it is sure to be queued when the power goes.
GATE = "if grep -q {} /proc/sys/kernel/random/boot_id; then sleep 86400; fi"


def say(**fact: object) -> None:
    print(json.dumps(fact), flush=True)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_input(name: str) -> str:
    Path(name).write_bytes(content := os.urandom(INPUT_BYTES))
    return digest(content)


def show(fleet: Client, result: Result) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = {name: digest(Path(folder, name).read_bytes()) for name in fleet.pull(result.id, folder)}
    fields = ("id", "batch", "item", "state", "detail", "stdout", "attempts", "wall_seconds")
    shown = {name: getattr(result, name) for name in fields}
    say(result=shown | {"stderr": digest(result.stderr_bytes), "files": files})


def work(fleet: Client) -> None:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    gate = fleet.submit(GATE, [boot], shell=True)
    shared = write_input("shared")

    def submit(name: str, after: list[str]) -> str:
        inputs = {item: write_input(item) for item in (f"{name}-a", f"{name}-b")}
        batch = fleet.submit(JOB, list(inputs), shell=True, inputs=["shared", *inputs], after=after)
        say(batch=batch, inputs=inputs | {"shared": shared})
        return batch

    for number in range(ROUNDS):
        submit(f"held-{number}", [gate])
        for result in fleet.wait(submit(f"free-{number}", [])):
            show(fleet, result)
        if number == 1:
            say(head=json.loads(subprocess.check_output(["moorage", "ledger", "verify", "--json"]))["head"])


def report(fleet: Client, *batches: str) -> None:
    for batch in batches:
        for result in fleet.wait(batch):
            show(fleet, result)


if __name__ == "__main__":
    with Client() as client:
        {"work": work, "report": report}[sys.argv[1]](client, *sys.argv[2:])

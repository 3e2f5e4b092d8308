"""A large record, made quickly: the coordinator's own code stores it, but no scheduler or node takes part."""

import random
import time
from itertools import count

from benchmarks.crowd import MEASUREMENT
from moorage.actors.coordinator.record import attempts, submissions
from moorage.actors.coordinator.record.database import Db, atomically
from moorage.actors.coordinator.record.ids import ID_DIGITS
from moorage.model.fleet import Ended
from moorage.model.jobs import Job, Log, Outcome, Spec
from moorage.model.lifecycle import Tally
from moorage.model.messages import Offer
from moorage.model.placement import Batch, Lease, Node, Queued

AT_ONCE = 5000
FAILING_EVERY = 50
JOB_SECONDS = 0.01
"""Of the whole fleet's time."""

_SPEC, _JOB, _TALLY = Spec(("convert", None)), Job(("picture.png",)), Tally()
_OFFER = Offer("0", "linux", "x86_64", 2, 8 << 30, 100 << 30, MEASUREMENT)
_SAID = b"convert: cannot open picture.png: No such file or directory\n"
_PASSED = Outcome("exit", 0, "", 1.5, 1.25, 1 << 20, Log(5, b"done\n"))
_FAILED = Outcome("exit", 1, "", 0.5, 0.25, 1 << 20, stderr=Log(len(_SAID), _SAID))


def fill(db: Db, batches: int, jobs: int, nodes: int) -> list[str]:
    """Add so many finished batches, of so many jobs each, and return their ids."""
    fleet = [Node(f"sim{number + 1}", "filled", _OFFER) for number in range(nodes)]
    keys, ids, serials = random.Random(0), [], count(1)
    now = time.time() - batches * jobs * JOB_SECONDS
    with atomically(db):
        for _ in range(batches):
            key = keys.randbytes(16).hex()
            ids.append(key[:ID_DIGITS])
            pieces = [range(at, min(at + AT_ONCE, jobs + 1)) for at in range(1, jobs + 1, AT_ONCE)]
            for piece in pieces:
                given = list(piece), [_JOB] * len(piece), {"title": "convert {}"}
                number = submissions.take(
                    db, now, "ada", submissions.Submission(key, _SPEC, jobs, piece[0], *given)
                )
            batch = Batch(number or 0, ids[-1], "ada", _SPEC, jobs)
            for piece in pieces:
                now += len(piece) * JOB_SECONDS
                attempts.store(db, now, [_ended(batch, at, next(serials), fleet) for at in piece])
    return ids


def _ended(batch: Batch, position: int, serial: int, fleet: list[Node]) -> Ended:
    node = fleet[serial * 7919 % 1_000_003 % len(fleet)]
    lease = Lease(f"filled-{serial}", serial, batch, Queued(position, _JOB, _TALLY), node, _SPEC.needs)
    if serial % FAILING_EVERY:
        return Ended(lease, _PASSED, "succeeded", _TALLY)
    return Ended(lease, _FAILED, "failed", _TALLY)

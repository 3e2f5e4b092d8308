"""Find and end processes by a mark in their profile. The keeper loads this: only the standard library.

A mark is the name of a Mach service that nobody offers, and that the profile allows to be looked up. A
process inherits its profile and can neither shed nor change it, whatever its parent, group and session.
"""

import os
import signal
import time
from collections.abc import Container, Iterable
from contextlib import suppress

from moorage.confinement.macos import darwin

ANY_JOB = "moorage.job"
"""Every profile bears this one, whichever back end made it."""

_ALLOWED, _DENIED = 0, 1
_END_SECONDS = 10
_END_PAUSE_SECONDS = 0.001
# A stranger may die and its number go to a job between two listings. So none is taken on trust for longer.
_FRESH_SECONDS = 1


def bears(pid: int, mark: str) -> bool:
    """A process with no profile, or a lax one, may look up anything; so it must also be denied like names.

    One ends otherwise and one starts otherwise, since another program's profile may allow names by either end
    or by their form. They are asked on both sides, in case it dies and the answers change their meaning.
    """
    questions = (f"{mark[:-1]}~", _DENIED), (mark, _ALLOWED), (f"x{mark[1:]}", _DENIED)
    return all(darwin.lookup_verdict(pid, service) == answer for service, answer in questions)


class Family:
    """The processes that bear one mark. Its methods block, and serve one thread at a time."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._strangers: set[int] = set()
        self._all_asked_at = 0.0
        self.doubted: set[int] = set()
        """Those found only once not to bear it. A process is listed a moment before it can be asked about."""

    def members(self, newcomers: Container[int] = ()) -> list[int]:
        """`newcomers` may have been seen before `sandbox-exec` had given them their profile."""
        asked = pids = darwin.own_users_pids()
        if time.monotonic() - self._all_asked_at > _FRESH_SECONDS:
            self._all_asked_at = time.monotonic()
        else:
            asked = [pid for pid in pids if pid not in self._strangers or pid in newcomers]
        found = [pid for pid in asked if bears(pid, self._mark)]
        others = set(pids).difference(found)
        self._strangers = others & (self._strangers | self.doubted)
        self.doubted = others - self._strangers
        return found


def send(pids: Iterable[int], number: int) -> None:
    """To members, and to their groups, which catches a child that was forked meanwhile.

    A group lies within a session, and a job's sessions hold nothing but the job.
    """
    for pid in pids:
        # macOS answers EPERM for a group with only the dead in it.
        with suppress(ProcessLookupError, PermissionError):
            if (group := os.getpgid(pid)) > 1 and group != os.getpgrp():
                os.killpg(group, number)
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end(mark: str) -> None:
    """Kill all that bear a mark, and wait until they are dead. It blocks, and may raise TimeoutError.

    A process that keeps forking and exiting may be gone whenever it is asked about. So this is over only
    when a listing has no process that is not known already to be a stranger.
    """
    deadline, family = time.monotonic() + _END_SECONDS, Family(mark)
    while (found := family.members()) or family.doubted:
        send(found, signal.SIGKILL)
        if time.monotonic() > deadline:
            raise TimeoutError(f"a sandbox's processes did not die within {_END_SECONDS} s")
        if found:
            time.sleep(_END_PAUSE_SECONDS)

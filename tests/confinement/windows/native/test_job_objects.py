"""A Job Object by itself, with no stand-in: what it kills, and what a new process is given."""

import os
import subprocess

import psutil
import pytest
import trio

from moorage.confinement.interface import Tools
from moorage.confinement.windows import access, acls, births, calls, commands, containers, jobs, reach, seats
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.pipes import Inlet, Outlet
from tests.confinement.jobs import until

# Three generations, of which the middle one ends, and which try to break away. Each says its number.
TREE = """
import os, subprocess, sys, time
if depth := int(sys.argv[2]):
    command = [sys.executable, "-I", "-S", "-c", sys.argv[1], sys.argv[1], str(depth - 1)]
    flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    try:
        subprocess.Popen(command, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, stdout=1)
    except PermissionError:
        subprocess.Popen(command, creationflags=flags, stdout=1)
if depth != 1:
    os.write(1, b"%d " % os.getpid())
    time.sleep(120)
"""
OWNER = """
import trio
from tests.confinement.windows.native.test_job_objects import JobObject, grow_tree

async def main():
    with JobObject() as job:
        print(*(each.pid for each in await grow_tree(job)), flush=True)
        await trio.sleep(120)

trio.run(main)
"""


def create(job, *words):
    argv = [reach.own_python(), "-I", "-S", "-c", *words]
    pipes = Inlet(), Outlet(), Outlet()
    env, streams = seats.plain_environment(Tools()), [pipe.theirs for pipe in pipes]
    birth = births.Birth(argv[0], commands.command_line(argv), env, reach.windows_folder(), [job], streams)
    return births.create(birth, None, None), pipes[1]


async def grow_tree(job):
    child, output = create(job, TREE, TREE, "3")
    assert child.pid in job.members()
    child.resume()
    said = b""
    while len(said.split()) < 3:
        said += await output.read() or pytest.fail("the tree died")
    return [psutil.Process(int(pid)) for pid in said.split()]


def living(processes):
    return [each for each in processes if each.is_running()]


@pytest.mark.parametrize("how", ["kill", "close"])
async def test_a_whole_tree_is_killed(how):
    with JobObject() as job:
        tree = await grow_tree(job)
        assert (len(living(tree)), {each.pid for each in tree} <= jobs.all_members()) == (3, True)
        await job.end() if how == "kill" else job.close()
        await until(lambda: not living(tree))


async def test_a_whole_tree_dies_when_its_owner_is_killed(windows_script):
    with subprocess.Popen(windows_script(OWNER), stdout=subprocess.PIPE) as owner:
        tree = [psutil.Process(int(pid)) for pid in owner.stdout.readline().split()]
        assert len(living(tree)) == 3
        owner.kill()
    await until(lambda: not living(tree))


async def test_a_process_inherits_no_handle_but_its_three():
    stray = Outlet()
    os.set_handle_inheritable(stray.theirs.value, True)
    with JobObject() as job:
        child, output = create(job, "import time; print('up', flush=True); time.sleep(60)")
        child.resume()
        assert (await output.read()).startswith(b"up")
        stray.theirs.close()
        with trio.fail_after(20):
            assert await stray.read() == b""


def test_a_tokens_user_and_lists_are_read():
    token_groups, everyone = 2, acls.sid_from_text("S-1-1-0")
    assert acls.sid_text(access.own_user()).startswith("S-1-5-")
    assert everyone in access.token_sids(calls.GetCurrentProcess(), token_groups)
    assert containers.identity_of(calls.GetCurrentProcess()) is None

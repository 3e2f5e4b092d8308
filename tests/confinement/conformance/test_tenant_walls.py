"""A tenant stands behind a job's walls, so the cases for those are run again with a lodging in its place."""

from contextlib import asynccontextmanager

import pytest
from attrs import evolve

from moorage.confinement.interface import Command, Exit
from tests.confinement.conformance import test_walls
from tests.confinement.jobs import python_argv
from tests.confinement.tenants import LASTING, lodge, run, sh

pytestmark = pytest.mark.wants("lodging")


class AsSandbox:
    def __init__(self, lodging):
        self._lodging = lodging

    @asynccontextmanager
    async def start(self, launch):
        async with self._lodging.spawn(Command(launch.argv)) as self._tenant:
            yield self

    async def receive(self):
        event = await self._tenant.receive()
        return evolve(event, wrote=False) if isinstance(event, Exit) else event


@pytest.fixture
def sandbox(lodging):
    return AsSandbox(lodging)


test_homes = test_walls.test_a_job_cannot_read_the_users_home_or_the_nodes
test_files_outside = test_walls.test_a_job_can_neither_read_nor_change_a_file_outside
test_other_machines = test_walls.test_a_job_has_no_way_to_another_machine
test_the_nodes_loopback = test_walls.test_a_job_cannot_reach_the_nodes_loopback
test_unix_sockets = test_walls.test_a_job_cannot_reach_a_unix_socket_by_path_or_abstract
test_processes_outside = test_walls.test_a_job_cannot_signal_trace_or_tune_a_process_outside
test_shared_memory = test_walls.test_a_job_cannot_attach_the_nodes_shared_memory
test_a_tenant_cannot_break_the_keeper = test_walls.test_a_job_cannot_tamper_with_what_starts_the_next
test_privileges = test_walls.test_a_job_has_no_privilege_and_can_gain_none
test_descriptors = test_walls.test_a_job_inherits_only_its_three_streams
test_the_view_of_processes = test_walls.test_a_job_sees_only_its_own_processes


@pytest.mark.wants("Linux")
async def test_the_call_that_only_the_keeper_needs_is_denied_to_tenants(lodging):
    code = """
        import ctypes, errno
        ctypes.CDLL(None, use_errno=True).syscall(435, None, 0)
        print(errno.errorcode[ctypes.get_errno()])
    """
    assert (await run(lodging, Command(python_argv(code)))).output == "ENOSYS"


@pytest.mark.control("exec_written")
async def test_nothing_in_a_workspace_runs_where_written_files_may_not(backend):
    script = 'for each in . ~ "$1"; do cp /usr/bin/true "$each"; "$each/true" || echo refused; done'
    async with lodge(backend, evolve(LASTING, exec_written=False)) as lodging:
        assert (await sh(lodging, script, lodging.memory_path)).output.split() == ["refused"] * 3


@pytest.mark.wants("Linux")
async def test_no_command_starts_in_a_folder_that_only_the_keeper_holds(lodging):
    """A tenant can make any folder that a later command starts in a link to one of these."""
    for number in range(3, 40):
        started = await sh(lodging, "ls", cwd=f"/proc/self/fd/{number}")
        assert started.exit.ending == "cannot_execute", started.stdout

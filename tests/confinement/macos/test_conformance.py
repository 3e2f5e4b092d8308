"""The conformance cases that need no wall, run against the macOS back end under the stand-in.

They are named one by one, because nothing confines them. A Mac runs the whole suite, and skips these.
"""

import pytest

from tests.confinement.conformance import (
    test_between_jobs,
    test_daemon_settings,
    test_endings,
    test_freezing,
    test_inputs,
    test_lodging,
    test_network,
    test_prefixes,
    test_programs,
    test_shares,
    test_tenants,
    test_workspaces,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stood_in")]

# Of each module, the start of each case's name.
CASES = {
    test_between_jobs: ["jobs_in_quick", "a_locked_tree", "a_tree_deeper"],
    test_daemon_settings: ["a_job_has_an_ordinary_umask"],
    test_endings: [
        *("an_exit_status", "a_command_that_cannot", "stdin_passes", "a_cancelled_receive", "ending_a_job"),
        *("a_job_is_done", "a_job_cannot_keep", "a_timeout", "a_gigabyte", "a_job_over_its_memory"),
        *("memory_shared", "a_job_over_its_disk", "inputs_do_not", "usage_is", "relaying"),
    ],
    test_freezing: ["every_process", "frozen_time", "a_freeze_that"],
    test_inputs: [""],
    test_lodging: [
        *("tenants_reach", "a_swept", "leaving_kills", "an_error", "a_frozen", "usage_covers"),
        *("tenants_over", "a_lodging_over", "a_workspace_over"),
    ],
    test_network: ["connections_that", "there_is_a_listener"],
    test_prefixes: ["what_a_setup", "with_no_prefix", "a_prefix_must"],
    test_programs: [
        *("a_pty_opens", "a_file_is_renamed", "a_tool_writes", "archives_keep", "libraries_are"),
        *("the_environment", "the_standard_streams", "a_script_with"),
    ],
    test_shares: ["no_wipe", "a_share_that_became", "what_cannot_be_shared"],
    test_tenants: [
        *(
            "a_command_has",
            "a_command_that_cannot",
            "a_signal_and",
            "leaving_",
            "a_shell_has",
            "a_terminal_is",
        ),
        *("all_output", "a_tenant_that", "what_a_command", "the_exit_comes", "two_hundred", "a_command_past"),
    ],
    test_workspaces: ["work_and_home", "a_locked_tree", "a_name_that", "a_sandbox_serves"],
}

layers, data, prefix = test_inputs.layers, test_shares.data, test_prefixes.prefix
as_a_daemon = test_daemon_settings.as_a_daemon


@pytest.fixture
def either(backend):
    return backend


for module, starts in CASES.items():
    for start in starts:
        cases = {name: case for name, case in vars(module).items() if name.startswith(f"test_{start}")}
        assert cases, f"{module.__name__} has no case {start}"
        globals().update({f"{module.__name__.rpartition('.')[2]}_{name[5:]}": cases[name] for name in cases})

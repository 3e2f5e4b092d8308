import subprocess

import pytest

from moorage.actors.node.lending import Lending
from moorage.confinement.interface import Gpu
from moorage.model import slurm
from moorage.model.allotment import allotment, seconds_left
from moorage.model.errors import UsageError
from moorage.model.pools import Pool, check_pool
from moorage.model.settings import Settings
from moorage.model.slurm import Sighting

GIB = 1 << 30


def check(**flags):
    check_pool(pool := Pool(**{"name": "big", "seconds": 3600} | flags))
    slurm.check_options(pool)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"name": "a b"}, "cannot be a name"),
        ({"name": "x" * 33}, "at most 32"),
        ({"seconds": 90}, "whole number of minutes"),
        ({"seconds": 0}, "whole number of minutes"),
        ({"idle_seconds": 0}, "--idle-timeout"),
        ({"max_nodes": 0}, "--max-nodes must be 1 to 1,000"),
        ({"cpus": -1}, "--cpus must be"),
        ({"labels": {"pool": "x"}}, "by themselves"),
        ({"share_read": ("data",)}, "must be absolute"),
        ({"output_folder": "/a\n#SBATCH"}, "cannot be printed"),
        ({"prepare": "a\0b"}, "cannot be printed"),
        ({"prepare": "x" * 20_000}, "too long"),
        ({"share_net": ("10.0.0.1",)}, "has no port"),
        ({"addresses": ("http://x",)}, "not an address"),
        ({"sbatch": ("--time=5",)}, "give --time-limit"),
        ({"sbatch": ("-Ht5",)}, "give --time-limit"),
        ({"sbatch": ("--job-n", "x")}, "keep track"),
        ({"sbatch": ("-N", "2")}, "one node"),
        ({"sbatch": ("--qos=low", "job.sh")}, "not an option"),
        ({"sbatch": ("-p", ":")}, "not an option"),
        ({"cpus": 2, "sbatch": ("-c4",)}, "not both"),
        ({"memory_bytes": GIB, "sbatch": ("--mem-per-cpu=1G",)}, "not both"),
    ],
)
def test_a_wrong_definition_is_named(flags, words):
    with pytest.raises(UsageError, match=words):
        check(**flags)


def test_ordinary_options_reach_sbatch_word_for_word():
    given = (
        "-ptest",
        "-A",
        "lab",
        "--time-min=5",
        "--nodelist=n[1-4]",
        "--mem-per-cpu=1G",
        "--comment=a b; c",
    )
    check(sbatch=given, cpus=2, prepare="module load a\r\n\tmodule load b")
    words = slurm.sbatch(Pool("big", 5400, 2, gpus=1, sbatch=given), "name", "/100%j/out")
    assert words[-len(given) :] == list(given)
    assert {"--time=90", "--cpus-per-task=2", "--gres=gpu:1", "--output=/100%%j/out"} <= set(words)


def test_the_script_hands_on_text_as_it_is_and_what_prepare_exported(tmp_path):
    program = tmp_path / "it's $(a) `program`"
    program.write_text('#!/bin/sh\necho "$WORD $*"; cat\n')
    program.chmod(0o755)
    pool = Pool("big", 60, prepare="cat <<END\r\n'\r\nEND\r\nexport WORD=loaded # (", program=str(program))
    commission = r'{"text": "$HOME `date` \\ \n"}'
    (script := tmp_path / "script").write_text(slurm.script(pool, (), commission))
    lines = subprocess.run(["bash", script], capture_output=True, text=True, check=True).stdout.splitlines()
    assert [lines[0], lines[1].rpartition(" ")[0], *lines[2:]] == [
        "'",
        "loaded pool node --elapsed",
        commission,
    ]


def test_slurms_commands_get_no_token_and_no_variable_that_changes_their_meaning():
    kept = {"PATH": "/bin", "SLURM_CONF": "/c", "SLURM_SACK_SOCKET": "/s", "SBATCH_ACCOUNT": "lab"}
    dropped = "MOORAGE_TOKEN", "SQUEUE_PARTITION", "SCANCEL_INTERACTIVE", "SBATCH_WAIT", "SLURM_MEM_PER_NODE"
    assert slurm.environment(kept | dict.fromkeys(dropped, "1")) == kept


def test_a_limit_on_one_job_is_hopeless_and_one_that_others_share_is_not():
    hopeless = """PartitionTimeLimit PartitionConfig MaxMemPerLimit QOSMaxWallDurationPerJobLimit
        AssocMaxGRESPerJob QOSMaxCpuPerNode AssocMaxMemPerNode QOSMinGRES QOSMinCpuNotSatisfied
        QOSNotAllowed AccountNotAllowed InvalidQOS"""
    passing = "Priority Resources PartitionDown QOSMaxJobsPerUserLimit MaxNodePerAccount AssocGrpCpuLimit"
    assert list(filter(slurm.is_hopeless, f"{hopeless} {passing}".split())) == hopeless.split()


def test_slurms_answers_are_read_among_a_sites_own_lines():
    assert slurm.job_of("Your budget is at 80\n4182;north\n") == "4182" and slurm.job_of("Submitted") == ""
    said = """CLUSTER: north
        a|7|CANCELLED|5:00||None
        a|8|RUNNING|1-02:03:04|n1|None
        b|9|PENDING|UNLIMITED||ReqNodeNotAvail, a|b
        c|10|RUNNING|INVALID|n2|None"""
    assert slurm.sightings(said) == {
        "a": [Sighting("8", "RUNNING", 93784, "n1"), Sighting("7", "CANCELLED", 300)],
        "b": [Sighting("9", "PENDING", None, "", "ReqNodeNotAvail, a|b")],
        "c": [Sighting("10", "RUNNING", 0, "n2")],
    }


@pytest.mark.parametrize(
    ("variables", "gibibytes", "gpus"),
    [
        ({}, 16, []),
        ({"SLURM_MEM_PER_NODE": "2048"}, 2, []),
        ({"SLURM_MEM_PER_NODE": "0"}, 256, []),
        ({"SLURM_MEM_PER_CPU": "1024"}, 4, []),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, 16, []),
        ({"SLURM_JOB_GPUS": "1,2", "SLURM_MEM_PER_GPU": "4096"}, 8, ["b", "c"]),
        ({"SLURM_JOB_GPUS": "5", "CUDA_VISIBLE_DEVICES": "0"}, 16, ["a"]),
        ({"SLURM_GPUS_ON_NODE": "1", "CUDA_VISIBLE_DEVICES": "GPU-c"}, 16, ["c"]),
        ({"SLURM_GPUS_ON_NODE": "1", "CUDA_VISIBLE_DEVICES": "MIG-1"}, 16, []),
    ],
)
def test_a_node_lends_what_its_allocation_has_and_not_the_machine(variables, gibibytes, gpus):
    given = allotment({"SLURM_CPUS_ON_NODE": "4"} | variables, 64, 256 * GIB)
    lent = Lending(Settings(), (), allotment=given).lent([Gpu(f"GPU-{name}", name) for name in "abc"])
    assert (given.cpus, given.memory_bytes, [gpu.name for gpu in lent]) == (4, gibibytes * GIB, gpus)


def test_a_node_goes_by_slurms_own_end_if_that_is_told_and_is_sooner():
    ends = [{}, {"SLURM_JOB_END_TIME": "1100"}, {"SLURM_JOB_END_TIME": "9000"}]
    assert [seconds_left(variables, 600, 1000) for variables in ends] == [600, 100, 600]

"""A real Slurm of one machine, with all its files in one folder.

Its daemons, and so its jobs, live in network, UTS and PID namespaces of their own, with loopback alone. A
process holds those, and ends when its pipe from this one closes, so nothing outlives the test. Clients enter
the first two.
"""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.commands import eventually

PROGRAMS = (
    "slurmctld",
    "slurmd",
    "sbatch",
    "squeue",
    "scancel",
    "scontrol",
    "sinfo",
    "unshare",
    "nsenter",
    "ip",
)

_CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/{proctrack}
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=512
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=4
KillWait=20
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
TmpFS={folder}/scratch
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4096
PartitionName=main Nodes=ALL Default=YES MaxTime=120 State=UP
"""


class Cluster:
    def __init__(self, folder: Path, proctrack="pgid"):
        self.folder, self.scratch = folder, folder / "scratch"
        for name in "state", "spool", "scratch":
            (folder / name).mkdir(parents=True)
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, proctrack=proctrack))
        spaces = "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"
        pipe = subprocess.PIPE
        self._holder = subprocess.Popen(
            ["unshare", *spaces, "sh", "-c", "echo; cat; :"], stdin=pipe, stdout=pipe, start_new_session=True
        )
        self._holder.stdout.readline()
        (first,) = psutil.Process(self._holder.pid).children()
        for space in "net", "uts", "pid":
            assert os.readlink(f"/proc/{first.pid}/ns/{space}") != os.readlink(f"/proc/self/ns/{space}")
        variables = "env", f"SLURM_CONF={folder}/slurm.conf", f"TMPDIR={self.scratch}"
        self.enter = "nsenter", f"--target={first.pid}", "--net", "--uts", *variables
        self._inside = "nsenter", f"--target={first.pid}", "--net", "--uts", "--pid", "--mount", *variables
        self.run("sh", "-c", "echo localhost > /proc/sys/kernel/hostname")
        self.run("ip", "link", "set", "lo", "up")
        # Slurm asks for AI_ADDRCONFIG, and to glibc a machine that has only 127.0.0.1 has no IPv4.
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        self.start_controller()
        self.inside("slurmd")
        eventually(lambda: self.run("sinfo", "--noheader", "--format=%T").strip() == "idle", 60)

    def run(self, *words, prefix=None):
        command = [*(prefix or self.enter), *map(str, words)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, f"{words}: {done.stderr}"
        return done.stdout

    def inside(self, *words):
        return self.run(*words, prefix=self._inside)

    def start_controller(self):
        self.inside("slurmctld")

    def stop_controller(self):
        self.run("scontrol", "shutdown", "slurmctld")
        eventually(lambda: not self.processes("slurmctld"))

    def processes(self, part):
        """Those in the namespaces whose command line holds `part`."""
        found = []
        for process in psutil.Process(self._holder.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * (part in " ".join(process.cmdline()))
        return found

    def jobs(self):
        """The state of every job that there has been, by its id."""
        return dict(map(str.split, self.run("squeue", "-h", "-a", "-t", "all", "-o", "%i %T").splitlines()))

    def partition(self, state):
        """While it is DOWN, jobs are queued and do not start."""
        self.run("scontrol", "update", "PartitionName=main", f"State={state}")

    def close(self):
        try:
            if self.processes("slurmctld"):
                self.run("scancel", "--partition=main")
                eventually(lambda: not self.processes("slurmstepd"), 60)
        finally:
            self._holder.communicate()

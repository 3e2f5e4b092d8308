"""Confinement on macOS. Each command runs under a Seatbelt profile of its own, and the node watches it.

    node ─┬─ sandbox-exec, which becomes the launcher, which becomes the job
          └─ keeper

macOS has no namespace, cgroup or subreaper, and `setsid` leaves a process group. What no process can leave is
its profile. So each profile bears *marks*, and `family` finds a job's processes by asking the kernel who has
them. The keeper only waits for the node to die, and then kills all that bear the back end's mark.

All that is not POSIX is in `darwin` and in the profile's text.
"""

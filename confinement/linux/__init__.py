"""Confinement on Linux. A sandbox is two small processes, which the node starts and then only talks to.

    node ── steward ── keeper ── job

The keeper starts jobs, relays their output and ends them. The steward does what a confined process cannot:
it mounts, copies inputs in, and wipes. A job that touches no file never wakes it.

The node's side is `backend`, `sandbox`, `cgroups`, `sweep`, `advice`, `gpus`, `prefixes` and
`reach`. All the rest runs in the seat under `python -I -S`, with no threads, and imports little: every import
delays a sandbox's start. So `lodging`, which has both sides, is loaded only for a lasting workspace.
"""

"""HyperQueue's Rust server, or a worker of it. A worker forks for each task, and a fork costs more the larger
the process is, so its process holds neither the server's tasks nor anything else."""

import _imp
import os
import sys
from importlib.machinery import ModuleSpec

_CURRENT = "hq-current"
"""In a server's folder: the link by which workers and clients find it."""

if __name__ == "__main__":
    library, folder, slots = sys.argv[1:]
    # The package around the library would import cloudpickle, tqdm and multiprocessing.
    rust = _imp.create_dynamic(ModuleSpec("hyperqueue", None, origin=library))
    _imp.exec_dynamic(rust)
    if not int(slots):
        cluster = rust.cluster_start(folder)
    else:  # The library makes a worker only beside a server, so this one gets a server that stays idle.
        cluster = rust.cluster_start(own := f"{folder}/worker")
        os.unlink(f"{own}/{_CURRENT}")
        os.symlink(os.path.realpath(f"{folder}/{_CURRENT}"), f"{own}/{_CURRENT}")
        cluster.add_worker(int(slots))
    print("ready", flush=True)
    sys.stdin.read()

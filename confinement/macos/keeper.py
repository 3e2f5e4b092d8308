"""The script that outlives the node by a moment, to kill its jobs. Its argument is the back end's mark.

Its standard input is the lifeline: a pipe that only the node holds, and that the kernel closes however the
node ends. It has a session of its own, so what is sent to the node's process group does not reach it.
"""

import os
import signal
import sys

if __name__ == "__main__":
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    # Without `site` the package is not on the path. It is loaded now, since an upgrade may remove it.
    package = type(sys)("moorage")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.dirname(__file__)))]
    sys.modules["moorage"] = package
    from moorage.confinement.macos import family

    try:
        os.write(1, b"\n")
        os.read(0, 1)
    finally:  # The write fails if the node has died already.
        family.end(sys.argv[-1])

"""`python node.py BUILT BELIEF PYTHON -P -m moorage WORDS...`: the real command, on the macOS back end.

With the belief `credulous` the node skips the probe and offers what the back end intends. Only so can the
layers above be seen to work with that back end, since the probe finds that the stand-in confines nothing.
"""

import sys
from pathlib import Path


def main(built: str, belief: str, *words: str) -> None:
    sys.path[0] = str(Path(__file__).parents[3])
    from moorage.confinement import backend, probe
    from moorage.confinement.macos.backend import open_macos_backend
    from tests.confinement.macos import stand_in

    async def believe(opened):
        return opened.intended

    stand_in.install(Path(built))
    backend.open_backend = open_macos_backend
    if belief == "credulous":
        probe.measure = believe
    from moorage.cli import main as command

    sys.argv = ["moorage", *words[words.index("moorage") + 1 :]]
    command.main()


if __name__ == "__main__":
    main(*sys.argv[1:])

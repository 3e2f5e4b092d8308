"""Run pytest in Windows' Python under Wine. The first argument is a folder that holds pytest."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(sys.argv[1])  # Last, so that Windows' own builds of the other packages are found first.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    import pytest

    if "--stand-in" in sys.argv:  # For tests whose own fixtures know nothing of it.
        sys.argv.remove("--stand-in")
        sys.path.insert(0, os.getcwd())
        from tests.confinement.windows.native import stand_in

        stand_in.install()
    plugins = ["-p", "pytest_trio.plugin", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([*plugins, "--color=no", *sys.argv[2:]]))

"""Run pytest in Windows' Python under Wine. The first argument is a folder that holds pytest."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(sys.argv[1])  # Last, so that Windows' own builds of the other packages are found first.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    import pytest

    plugins = ["-p", "pytest_trio.plugin", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([*plugins, "--color=no", *sys.argv[2:]]))

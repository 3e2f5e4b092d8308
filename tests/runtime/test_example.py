import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_example_prints_what_the_manual_shows():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/runtime_counter.py"], capture_output=True, text=True, check=True
    )
    assert "counter: restarts=1" in done.stdout
    assert f"runtime_counter.py\n{done.stdout}```" in (ROOT / "docs/runtime.md").read_text()
    assert "ValueError: unlucky" in done.stderr

"""What the daemon's child processes load at their start, which an idle site pays for in memory."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "modules", ["store.index.process, factmesh.store.index.runner", "exchange.workers.process"]
)
def test_a_child_starts_without_the_largest_libraries(modules):
    program = f"import sys, factmesh.{modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"libp2p", "duckdb", "pandas"} & set(loaded) == set()

"""The steward's guide runs as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.test_docs import blocks


def test_the_guide_runs_as_one_script(tmp_path):
    script = "\n".join(blocks("docs/guide-steward.md", "sh"))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "FACTMESH_HOME": str(tmp_path / "home")}
    output = subprocess.check_output(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, text=True
    )
    assert "/#code=" in output
    assert re.findall(r"^2026-11-\d\d +(\S+)$", output, re.MULTILINE) == ["55.2", "61.4"]

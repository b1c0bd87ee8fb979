"""The guide, the manual's program and the demo."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from factmesh.cli.demo_ndn import show_readers
from tests.ndn.study import rows
from tests.test_docs import blocks


def test_the_guide_runs(tmp_path):
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "FACTMESH_HOME": str(tmp_path / "home")}
    line = ["sh", "-ec", "".join(blocks("docs/guide-study.md", "sh"))]
    options = {"cwd": tmp_path / "work", "env": environment, "start_new_session": True}
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, **options) as shell:
        try:
            printed = shell.communicate(timeout=200)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0
    row = '{"stream":"/factmesh/study/p7/watch/pulse","row":"2026-03-01 09:20:00,141"}'
    assert [line for line in printed.splitlines() if line.startswith("{")] == [row, row]


def test_the_manuals_program_runs(study, tmp_path):
    study.ingest("a", rows(1))
    (tmp_path / "ann.grant").write_text(study.grant("/ann", ["/a"]))
    (program,) = blocks("docs/ndn.md", "python")
    environment = {**os.environ, "FACTMESH_HOME": str(study.readers)}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment
    )
    assert printed.decode() == f"/factmesh/a {rows(1)[0]}\n"


def test_the_demos_readers_see_different_rows(tmp_path):
    shown = []

    class Story:
        step = staticmethod(print)
        show = staticmethod(shown.append)

    show_readers(Story(), tmp_path)
    assert [[row.partition(",")[2] for row in one] for one in shown] == [
        ["141", "152"],
        ["152", "72"],
    ]

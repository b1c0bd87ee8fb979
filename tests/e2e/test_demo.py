import os
import re
import shutil
import subprocess
import sys

import pytest

from bench import scale
from tests.node.steps import done
from tests.support import ROOT, command


def test_the_demo_tells_the_main_job_and_leaves_only_a_report(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "FACTMESH_HOME": str(tmp_path / "home")}
    story = done(command("demo", cwd=tmp_path, env=environment))
    first, second, purged, before, after = re.split(
        r"next night|for erasure|also publishes|\d+\. The laboratory retracts", story
    )
    assert re.search(r"W-03 +Quarry Road +7\.30 +2026-11-09\n", first)
    assert "1 added, 1 changed, 0 removed" in second
    assert re.findall(r"line (\d): ", second) == ["3", "5"]
    assert re.findall(r"W-0(\d) .* 2026-", purged) == list("1345")
    assert "The version has 4 records, and the file has 3." in after
    assert "Say when the sample was taken." in before
    assert re.search(r"School Lane +lead +48\.2", before)
    assert "School Lane" not in after
    assert re.search(r"North Field +nitrate +61\.4", after)
    assert "verifies offline" in after
    assert "altered" in after
    (report,) = tmp_path.iterdir()
    assert str(report) in after
    assert "<svg" in report.read_text()


@pytest.mark.skipif(not shutil.which("nats-server"), reason="the baseline needs nats-server")
def test_the_benchmark_runs():
    line = [sys.executable, "-m", "bench.main_job", "--messages", "200", "--rounds", "1"]
    table = done(subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=False))
    for system in ("factmesh", "pySHACL glue", "pyshifty glue"):
        assert re.search(rf"{system} +[\d,]+ +[\d.]+x", table)


def test_each_route_of_the_scale_benchmark_answers(site, request):
    request.addfinalizer(scale.http.close)
    scale.fill(site.client, 10)
    calls = scale.calls(site)
    routes = [name for name in calls if name.startswith("GET ")]
    assert len(routes) > 40
    for name in routes:
        assert calls[name][1]()().is_success

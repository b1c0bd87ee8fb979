"""All features at random on four real daemons, against a model of where each value may be."""

from pathlib import Path

import pytest

from tests.seams.model import Model
from tests.seams.run import ROUND, Mismatch, Run, play
from tests.seams.sites import new_sites
from tests.upgrade.daemons import CURRENT

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("seed", [1])
def test_each_marker_is_where_the_model_allows_it(seed, tmp_path):
    assert play(seed, tmp_path).keys() >= ROUND.keys()


def test_planted_faults_are_caught(tmp_path):
    with new_sites(model := Model(), tmp_path) as sites:
        sites["A"].program = (*CURRENT, Path(__file__).with_name("faulty_daemon.py"))
        run, site = Run(model, sites, seed=1), model.sites["A"]
        run.begin()

        def publish_until(is_wanted):
            while not (found := list(filter(is_wanted, site.current()))):
                run.step("publish", site)
            return found[0]

        purged = publish_until(lambda one: one.file)
        while not purged.purged:
            run.step("purge")
        _, places = sites.tokens["A"]
        secret = publish_until(lambda one: one.cid and one.place not in places)
        run.patience = 0
        with pytest.raises(Mismatch) as caught:
            run.compare()
    caught.match(f"A, files: {purged.file} is found 1 times, not 0")
    caught.match(f"A .*, by CID: {secret.values[0][1]} is found 1 times, not 0")

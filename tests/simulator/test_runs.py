from collections import Counter

import pytest

from tests.simulator.events import TROUBLE, USUAL, simulate
from tests.simulator.faults import FAULTS
from tests.simulator.model import Breach, require
from tests.simulator.runner import run_seeds


@pytest.mark.parametrize("first", [0, 20])
def test_the_model_has_no_objection_to_runs_in_which_everything_happens(first):
    tally = Counter()
    for seed in range(first, first + 20):
        print(f"To repeat: python -m tests.simulator {seed} 1")
        tally += simulate(seed)
    assert all(tally[event.__name__] for event in USUAL | TROUBLE)
    assert min(tally["forwarded"], tally["duties"]) > 100
    assert all(tally[name] for name in ("taken back", "proofs", "linked runs", "late writes"))


@pytest.mark.parametrize("seed", [1237, 1301])
def test_an_audit_passes_over_a_notice_whose_target_could_be_forwarded_only_later(seed):
    assert simulate(seed)["proofs"]


def test_a_checkpoint_follows_when_only_the_pending_count_has_fallen():
    assert simulate(3131)["checkpoints"]


def test_a_session_signs_nothing_for_a_run_that_a_newer_one_has_replaced():
    assert simulate(201233, 250)["checkpoints"]


def test_a_restored_site_asks_a_partner_again_whose_thief_has_answered():
    assert simulate(204169, 250)["steal"]


def test_a_restored_site_cannot_know_a_notice_that_a_partners_thief_conceals():
    assert simulate(401138)["steal"]


def test_a_declined_public_subscriber_is_served_once_the_domain_is_opened_again():
    assert simulate(403244)["open_domain"]


def test_a_restore_that_loses_an_ending_does_not_rewind_the_feeds():
    assert simulate(407006)["end"]


def test_the_model_learns_of_the_notices_that_a_thief_signs_again():
    assert simulate(407964)["steal"]


def test_the_runner_names_each_seed_that_fails_and_goes_on(capsys):
    def divide(seed):
        require(seed != 1, "It is one")
        return Counter(parts=6 // seed)

    assert run_seeds(divide, ["0", "4"], progress_every=2) == 1
    crash, rest = capsys.readouterr().out.split("ZeroDivisionError")
    assert crash.startswith("seed 0: Traceback")
    assert rest.splitlines()[-3:] == [
        "seed 1: It is one",
        "2 of 4 seeds are run, and 2 failed.",
        "2 of 4 seeds failed. {'parts': 5}",
    ]


def test_a_seed_repeats_its_run():
    assert simulate(7) == simulate(7)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_model_objects_to_a_planted_fault(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(Breach):
        list(map(simulate, range(60)))

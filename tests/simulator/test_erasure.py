from collections import Counter

import pytest

from factmesh.federation.contracts.release_check import ReleaseCheck, Verdict
from factmesh.federation.erasure import steps
from factmesh.federation.erasure.requests import ErasureRequests
from factmesh.federation.erasure.steps import ErasureSteps
from factmesh.federation.sync.inquiries import Inquiries
from factmesh.federation.sync.sender import _BatchBuilder
from factmesh.store import annotations
from tests.simulator.erasure import EVENTS, simulate
from tests.simulator.model import Breach

_judge, _add, _progress = ReleaseCheck.judge, _BatchBuilder.add, ErasureRequests.progress
_review = ErasureSteps._review


def _is_purge_notice(entry):
    return entry.assertion.header.is_notice and annotations.says_purged(entry.assertion)


def _withheld_and_concealed(self, record, entry):
    if _is_purge_notice(entry) and entry.assertion.header.source != self._site:
        return Verdict("It is held back.")
    return _judge(self, record, entry)


def _not_sent(self, entry, verdict):
    return (
        None if _is_purge_notice(entry) and verdict.notice is None else _add(self, entry, verdict)
    )


FAULTS = {
    "a forwarder holds back an erasure": (ReleaseCheck, "judge", _withheld_and_concealed),
    "a notice is lost on its way": (_BatchBuilder, "add", _not_sent),
    "a forwarder passes on no report": (Inquiries, "_concerns", lambda s, h, _: h.site == s._site),
    "derived assertions are not followed": (steps, "derived_directly", lambda *_: []),
    "a confirmation precedes the scrub": (
        ErasureRequests,
        "progress",
        lambda self: _progress(self)._replace(cleared=1 << 30),
    ),
    "there is no grace period": (ErasureSteps, "_grace", property(lambda _: 0, lambda *_: None)),
    "a hold is ignored": (ErasureSteps, "_review", lambda s, r: _review(s, r._replace(hold=None))),
    "no term is needed": (ErasureSteps, "_is_automatic", lambda *_: True),
    "any site's notice counts": (ErasureSteps, "_is_genuine", lambda *_: True),
}


def test_no_site_does_wrong_in_runs_in_which_everything_happens():
    tally = Counter()
    for seed in range(15):
        print(f"To repeat: python -m tests.simulator.erasure {seed} 1")
        tally += simulate(seed)
    assert all(tally[event.__name__] for event in EVENTS)
    assert all(tally[outcome] for outcome in ("complete", "waiting", "held", "unable"))
    assert tally["confirmed restore"]


RARE = {
    "two restores": 1043,
    "a forgery after a restore": 2006,
    "a report arrives while the one above it is void": 5625,
    "a notice reaches a partner after the recall": 5754,
    "a backup is taken during recovery, after a rotation": 5987,
    "a report is stored just before the links fall quiet": 6014,
    "the same at a site that has rotated": 24303,
}


@pytest.mark.parametrize("run", RARE)
def test_no_site_does_wrong_in_a_rare_run(run):
    assert simulate(RARE[run])["confirmed"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault], raising="_grace" not in FAULTS[fault])
    with pytest.raises(Breach):
        list(map(simulate, range(100)))

"""Which of a restored site's results stay current, whatever the order in which they arrive."""

import sqlite3
from contextlib import closing
from itertools import permutations

import pytest

from factmesh.assertion import Header, new_nonce, seal
from factmesh.exchange.core.notices import retract_for_good
from factmesh.exchange.retention.purge import purge
from factmesh.exchange.rules.jobs import Jobs, JobSpec
from factmesh.exchange.rules.steps import Step, commit
from factmesh.federation.contracts.commands import reissue_notices
from factmesh.federation.sync.admission import admit
from factmesh.federation.sync.recovery import reconcile
from factmesh.keys import Key
from factmesh.store import Database, Log, annotations
from factmesh.store.restore_record import Restore
from factmesh.store.slots import Slots
from tests.store.claims import OURS, THEIRS, claim, crawled, notice

CONTENT = [("<urn:s>", "<urn:p>", '"1"', "")]


@pytest.fixture
def log(tmp_path):
    Database(path := tmp_path / "log.sqlite").close()
    with closing(sqlite3.connect(path)) as db:
        yield Log(db)


def derived(*inputs, kind="inference", issued=0, terms=(), origin=None):
    cids = tuple(one.cid for one in inputs)
    header = Header(OURS.site, "d", new_nonce(), issued, derived_from=cids, kind=kind)
    return seal(OURS, header, CONTENT, terms, origin)


def result(name, *inputs, window=None, issued=0):
    return derived(*inputs, kind="result", issued=issued, terms=annotations.of_result(name, window))


def copy_of(original, issued):
    return derived(original, kind=original.header.kind, issued=issued, origin=original.origin)


def arrive(log, *assertions):
    """Each comes in an answer of its own."""
    for assertion in assertions:
        admit(log.db, OURS, [assertion], {})
        reconcile(log.db, OURS, 0)


def current(log, *assertions):
    return [one for one in assertions if not log.is_withdrawn(one.cid)]


def outcomes(log, *assertions):
    """The CIDs that stay current, for each order of arrival."""
    found = set()
    for order in permutations(assertions):
        arrive(log, *order)
        found.add(tuple(one.cid for one in current(log, *assertions)))
        log.db.rollback()
    return found


KINDS = {
    "inference": lambda one, issued: derived(one, issued=issued),
    "pipeline": lambda one, issued: result("p", one, issued=issued),
    "window": lambda one, issued: result("p", one, window=(0, 1), issued=issued),
    "republished": copy_of,
    "crawled": lambda _, issued: crawled("urn:a", issued, "5" * 16),
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_the_same_result_stays_in_every_order(log, make):
    message = claim(by=THEIRS)
    results = make(message, 1), make(message, 2), make(message, 2)
    [(_, kept)] = outcomes(log, message, *results)
    assert kept in {results[1].cid, results[2].cid}


@pytest.mark.parametrize("kind", ["inference", "pipeline", "window", "republished"])
def test_no_result_outlives_its_input_in_any_order(log, kind):
    message = claim(by=THEIRS)
    retraction = notice(message, by=THEIRS)
    assert outcomes(log, message, KINDS[kind](message, 1), retraction) == {(retraction.cid,)}


def test_results_that_answer_different_things_all_stay(log):
    one, other = claim(), claim()
    results = [
        derived(one),
        derived(other),
        derived(one, kind="provenance"),
        result("p", one),
        result("q", one),
        result("p", one, window=(0, 1)),
        result("p", one, window=(1, 2)),
        result("p", other, window=(1, 2)),
        result("q", other, window=(1, 2)),
        derived(one, kind="measurement"),  # The rows of a followed stream all name its grant.
        derived(one, kind="measurement"),
        crawled("urn:a", 1),
        crawled("urn:b", 1),
    ]
    arrive(log, one, other, *results)
    assert current(log, *results) == results


def test_a_window_keeps_its_latest_result_though_the_inputs_differ(log):
    one, other = claim(), claim()
    old, new = result("p", one, window=(0, 1)), result("p", one, other, window=(0, 1), issued=1)
    arrive(log, one, other, new, old)
    assert current(log, old, new) == [new]


@pytest.mark.parametrize("kind", [None, "inference"])
def test_a_retracted_copy_takes_only_earlier_copies_with_it(log, kind):
    header = Header(THEIRS.site, "d", new_nonce(), 0, kind=kind)
    original = seal(THEIRS, header, CONTENT)
    earlier, retracted, later = (copy_of(original, issued) for issued in (1, 2, 3))
    arrive(log, original, retracted, notice(retracted), earlier, later)
    assert current(log, earlier, later) == [later]


def test_a_result_that_returns_while_a_step_runs_counts_once(log):
    Jobs(log.db).put(JobSpec("rules", OURS.site, "d", OURS.site))
    [job], message = Jobs(log.db).all(), claim()
    arrive(log, message)
    step = Step(1, [new := derived(message)], head=log.head().position)
    arrive(log, returned := derived(message))
    commit(log.db, OURS, job, step)
    assert len(current(log, new, returned)) == 1


def test_a_notice_under_a_new_key_is_still_not_the_operators(log):
    message = claim()
    arrive(log, message, old := derived(message), derived(message, issued=1))
    reissue_notices(log.db, OURS.succeed(Key(bytes([2]) * 32), Key.generate().public))
    assert [*map(annotations.says_outdated, log.notices(old))] == [True, True]


@pytest.mark.parametrize("kind", ["inference", "pipeline", "window", "republished"])
def test_the_duplicate_of_a_purged_result_is_purged_when_it_returns(log, kind):
    message = claim()
    lost, remade = (KINDS[kind](message, issued) for issued in (1, 2))
    other_lost, other_remade = (result("other", message, issued=issued) for issued in (1, 2))
    arrive(log, message, remade, other_remade)
    purge(log.db, OURS, [remade.cid])
    arrive(log, lost, other_lost)
    assert (log.is_purged(lost.cid), log.is_purged(other_lost.cid)) == (True, False)
    assert current(log, other_lost, other_remade) == [other_remade]


def purge_notice(log, message, made):
    """The notice of a purge that a restore then loses, with all else."""
    arrive(log, message, made)
    purge(log.db, OURS, [made.cid])
    [found] = log.notices(made)
    log.db.rollback()
    return found


@pytest.mark.parametrize("kind", ["inference", "pipeline", "window", "republished"])
def test_a_purge_that_returns_as_a_notice_erases_the_duplicate_in_any_order(log, kind):
    message = claim()
    other, duplicate = result("other", message), KINDS[kind](message, 1)
    told = purge_notice(log, message, KINDS[kind](message, 2))
    for order in permutations([message, told, duplicate, other]):
        arrive(log, *order)
        assert (log.is_purged(duplicate.cid), current(log, other)) == (True, [other])
        log.db.rollback()


def test_a_copy_that_is_republished_after_a_purge_stays(log):
    message = claim(by=THEIRS)
    told = purge_notice(log, message, copy_of(message, 1))
    arrive(log, message, again := copy_of(message, told.header.issued + 1), told)
    assert current(log, again) == [again]


def test_the_purge_of_a_surplus_duplicate_leaves_the_one_that_stayed(log):
    message = claim()
    arrive(log, message, surplus := derived(message), kept := derived(message, issued=1))
    purge(log.db, OURS, [surplus.cid])
    reconcile(log.db, OURS, 0)
    assert current(log, kept) == [kept]


def test_a_slot_outlasts_a_key_rotation_and_differs_between_sites(log):
    message = claim()
    arrive(log, message, made := derived(message))
    purge(log.db, OURS, [made.cid])
    assert Slots(log.db, THEIRS).of(made) != Slots(log.db, OURS).of(made)
    Slots(log.db, OURS).keep_key()
    reissue_notices(log.db, later := OURS.succeed(Key(bytes([2]) * 32), Key.generate().public))
    assert [*map(annotations.slot_of, log.notices(made))] == [Slots(log.db, later).of(made)] * 2


@pytest.mark.parametrize("kind", ["inference", "pipeline", "window", "crawled"])
def test_a_purge_takes_the_duplicate_that_had_given_way(log, kind):
    Restore(0, 5, OURS.key.did).save(log.db)
    message = claim()
    surplus, kept = (KINDS[kind](message, issued) for issued in (1, 2))
    arrive(log, message, surplus, kept)
    assert purge(log.db, OURS, [kept.cid]).derived == (surplus.cid,)


def test_the_purge_of_a_retracted_copy_spares_the_one_that_was_republished_since(log):
    message = claim(by=THEIRS)
    first, second = copy_of(message, 1), copy_of(message, 3)
    arrive(log, message, first, notice(first), second)
    purge(log.db, OURS, [first.cid])
    told = log.notices(first)
    log.db.rollback()
    arrive(log, message, second, *told)
    assert current(log, second) == [second]


def test_a_returned_retraction_takes_a_result_that_is_dated_before_the_restore(log):
    message = claim(by=THEIRS)
    arrive(log, message, lost := derived(message))
    told = log.get(retract_for_good(log.db, OURS, lost.cid)).assertion
    log.db.rollback()
    arrive(log, message, remade := derived(message), told)
    assert current(log, remade) == []


def test_a_step_is_computed_again_if_a_purge_returns_while_it_runs(log):
    message = claim()
    told = purge_notice(log, message, derived(message))
    Jobs(log.db).put(JobSpec("rules", OURS.site, "d", OURS.site))
    [job] = Jobs(log.db).all()
    arrive(log, message)
    step = Step(1, [new := derived(message)], head=log.head().position)
    arrive(log, told)
    commit(log.db, OURS, job, step)
    assert (log.get(new.cid), Jobs(log.db).all()) == (None, [job])


@pytest.mark.parametrize("step", [1, -1])
def test_a_notice_that_missed_its_lost_targets_domain_is_repeated_there(log, step):
    moved = seal(OURS, Header(OURS.site, "other", new_nonce(), 0), CONTENT)
    misplaced = seal(OURS, Header(OURS.site, "d", new_nonce(), 1, retracts=moved.cid))
    arrive(log, *(misplaced, moved)[::step])
    assert [one.header.domain for one in log.notices(moved)] == ["d", "other"]
